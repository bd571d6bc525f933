// Products and convolutions by codes, of any size, on the tensor cores of sm_80 and later. Each warp loads its operands
// straight into registers, where compressed weights are also expanded.
//
// A step is 64 bytes of a row, of which a thread has 16. A run is 32 columns, which are four tiles of the instruction,
// permuted so that a thread's sums are neighbours. The weights are packed as [run][step][chunk][thread], where a
// thread's chunks of 16 bytes hold its codes for the four tiles in turn.
#pragma once

#include "mma.cuh"

namespace ingot {

struct WarpOptions {
  int slabs, runs;              // Of 16 rows and of 32 columns, for each warp.
  int row_warps, column_warps;  // Of a block.
  int splits;                   // Warps that each take a part of the depth. With several, the other two are 1.
  int steps, columns, lanes;
  int compressed_bits;  // Or 0.
};

template <class T, WarpOptions O>
class WarpGemm {
  using Sum = SumOf<T>;
  static constexpr int kChunks = O.compressed_bits == 0 ? 4 : O.compressed_bits / 4;
  static constexpr int kBlockColumns = 32 * O.runs * O.column_warps;
  static constexpr int kColumnTiles = (O.columns + kBlockColumns - 1) / kBlockColumns;
  static constexpr int kSums = O.slabs * O.runs * 16;

 public:
  /// codegen/ends.h describes the lambdas.
  template <class Head, class Scale, class Tail>
  __forceinline__ void run(const void* weights, int rows, Head head, Scale scale, Tail tail) {
    const uint4* const own = static_cast<const uint4*>(weights) + 32LL * kChunks * O.steps * first_run_;
    release_next_kernel();
    if (O.splits > 1 && blockIdx.x < kColumnTiles) {
      for (int line = threadIdx.x; line < O.runs * O.steps * kChunks * 4; line += 32 * O.splits) {
        asm volatile("prefetch.global.L2 [%0];" ::"l"(own + 8 * line));
      }
    }
    await_previous_kernel();
    if (first_row_ >= rows || 32 * first_run_ >= O.columns) return;
    constexpr int kUnrolled = O.slabs * O.runs == 1 ? 4 : O.slabs * O.runs == 2 ? 2 : 1;
#pragma unroll kUnrolled
    for (int step = split_; step < O.steps; step += O.splits) multiply(own, rows, step, head, scale);
    if constexpr (O.splits > 1) add_up();
    if (split_ == 0) finish(rows, tail);
  }

 private:
  /// A thread has two rows in each slab.
  __forceinline__ int own_row(int within) const { return first_row_ + 8 * within + lane_ / 4; }

  static __forceinline__ uint4 expanded(const unsigned* words, float scale) {
    const auto at = [&](int index) {
      const int bit = index * O.compressed_bits;
      return from_code<O.compressed_bits, true>(words[bit / 32] >> bit % 32) * scale;
    };
    return pack_eight<T>(at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7));
  }

  template <class Head, class Scale>
  __forceinline__ void multiply(const uint4* weights, int rows, int step, Head head, Scale scale) {
    const int depth = 32 * step + lane_ % 4 * 8;
    uint4 input[2 * O.slabs];
#pragma unroll
    for (int within = 0; within < 2 * O.slabs; ++within)
      input[within] = head(min(own_row(within), rows - 1), depth, true);
#pragma unroll
    for (int run = 0; run < O.runs; ++run) {
      unsigned words[4 * kChunks];
#pragma unroll
      for (int chunk = 0; chunk < kChunks; ++chunk) {
        const uint4 loaded = __ldg(weights + ((run * O.steps + step) * kChunks + chunk) * 32 + lane_);
        memcpy(words + 4 * chunk, &loaded, sizeof loaded);
      }
#pragma unroll
      for (int tile = 0; tile < 4; ++tile) {
        const unsigned* codes = words + kChunks * tile;
        uint4 b;
        if constexpr (O.compressed_bits == 0) {
          b = {codes[0], codes[1], codes[2], codes[3]};
        } else {
          const int column = 32 * (first_run_ + run) + lane_ / 8 * 8 + 2 * tile + lane_ / 4 % 2;
          b = expanded(codes, scale(min(column, O.columns - 1), depth));
        }
#pragma unroll
        for (int slab = 0; slab < O.slabs; ++slab) {
          const uint4 upper = input[2 * slab], lower = input[2 * slab + 1];
          Sum* const sums = sums_ + ((slab * O.runs + run) * 4 + tile) * 4;
          multiply_add<T>(sums, {upper.x, lower.x, upper.y, lower.y}, b.x, b.y);
          multiply_add<T>(sums, {upper.z, lower.z, upper.w, lower.w}, b.z, b.w);
        }
      }
    }
  }

  __forceinline__ void add_up() {
    __shared__ Sum parts[O.splits - 1][kSums][32];
#pragma unroll
    for (int index = 0; index < kSums; ++index) {
      if (split_ > 0) parts[split_ - 1][index][lane_] = sums_[index];
    }
    __syncthreads();
    if (split_ > 0) return;
    for (const auto& part : parts) {
#pragma unroll
      for (int index = 0; index < kSums; ++index) sums_[index] += part[index][lane_];
    }
  }

  template <class Tail>
  __forceinline__ void finish(int rows, Tail tail) const {
#pragma unroll
    for (int piece = 0; piece < O.runs * 2 * O.slabs; ++piece) {
      const int run = piece / (2 * O.slabs), within = piece % (2 * O.slabs), row = own_row(within);
      Sum part[8];
#pragma unroll
      for (int at = 0; at < 8; ++at)
        part[at] = sums_[((within / 2 * O.runs + run) * 4 + at / 2) * 4 + within % 2 * 2 + at % 2];
#pragma unroll
      for (int at = 0; at < 8; at += O.lanes) {
        const int column = 32 * (first_run_ + run) + lane_ % 4 * 8 + at;
        tail(min(row, rows - 1), min(column, O.columns - O.lanes), row < rows && column < O.columns)(part + at);
      }
    }
  }

  const int lane_ = threadIdx.x % 32, split_ = threadIdx.x / 32 % O.splits, warp_ = threadIdx.x / 32 / O.splits;
  const int first_row_ = (blockIdx.x / kColumnTiles * O.row_warps + warp_ / O.column_warps) * 16 * O.slabs;
  const int first_run_ = (blockIdx.x % kColumnTiles * O.column_warps + warp_ % O.column_warps) * O.runs;
  Sum sums_[kSums] = {};
};

}  // namespace ingot
