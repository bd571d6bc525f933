// Attention for any lengths, with the softmax computed as the keys stream by, so that no score reaches memory.
// A block takes some queries of one head. Each warp holds its own queries and their results in registers, and all share
// the keys and values, which pass through shared memory a tile at a time while the next tile is being copied.
#pragma once

#include "softmax.cuh"

namespace ingot {

template <class T, class Bias, AttentionOptions Options>
class Attention {
  static constexpr int kKeys = Options.keys;
  static constexpr int kSlabs = Options.slabs;
  static constexpr int kDepthSteps = (Options.depth + 15) / 16;
  static constexpr int kValueSteps = (Options.value_depth + 15) / 16;
  // In bytes. The 16 spare ones keep the rows of a matrix in different banks.
  static constexpr int kPitch = (kDepthSteps > kValueSteps ? kDepthSteps : kValueSteps) * 32 + 16;
  static constexpr int kTile = kKeys * kPitch;

  using Softmax = RunningSoftmax<T, Bias, Options>;
  using Scores = typename Softmax::Scores[kSlabs];

 public:
  using Arguments = AttentionArguments<T, Bias>;
  static constexpr bool kIsPacked = Options.is_packed;
  static constexpr int kQueries = Options.warps * kSlabs * 16;

  __forceinline__ Attention(const Arguments& arguments, const QueryBlock<kQueries>& block)
      : a_(arguments), block_(block) {}

  template <class Tail>
  __forceinline__ void run(Tail tail) {
    extern __shared__ __align__(16) char shared[];
    const unsigned query_tile = shared_address(shared), key_tiles = query_tile + kQueries * kPitch;
    const T* keys = a_.k.at(block_.batch, block_.head / a_.heads_per_key);
    const T* values = a_.v.at(block_.batch, block_.head / a_.heads_per_key);
    const auto fetch = [&](int first) {
      const unsigned tile = key_tiles + first / kKeys % 2 * 2 * kTile;
      copy_rows<kKeys, Options.depth>(tile, keys, a_.k.row, first, a_.keys);
      copy_rows<kKeys, Options.value_depth>(tile + kTile, values, a_.v.row, first, a_.keys);
    };
    const int end = block_.end_of_keys(a_, Options.is_causal);
    const Bias* bias = a_.bias.at(block_.batch, block_.head);

    follow_previous_kernel();
    copy_rows<kQueries, Options.depth>(query_tile, a_.q.at(block_.batch, block_.head), a_.q.row, block_.first,
                                       a_.queries);
    fetch(0);
#pragma unroll 1
    for (int first = 0; first < end; first += kKeys) {
      wait_for_copies();
      __syncthreads();
      if (first + kKeys < end) fetch(first + kKeys);
      if (first_query(0) >= a_.queries) continue;
      if (first == 0) load_queries(query_tile);
      const unsigned tile = key_tiles + first / kKeys % 2 * 2 * kTile;
      Scores scores{};
      const bool is_biased = Softmax::is_biased(a_, bias, first);
      multiply_keys(scores, tile);
#pragma unroll
      for (int slab = 0; slab < kSlabs; ++slab) {
        softmax_[slab].weigh(scores[slab], sums_[slab], a_, bias, is_biased, first_query(slab), first);
      }
      multiply_values(scores, tile + kTile);
    }
    wait_for_copies();
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) softmax_[slab].write(sums_[slab], a_, block_, first_query(slab), tail);
  }

 private:
  /// Rows from `limit` on, and columns up to the next multiple of 16, are filled with zeros.
  template <int Rows, int Depth>
  static __forceinline__ void copy_rows(unsigned tile, const T* source, long long stride, int first, int limit) {
    constexpr int kChunks = (Depth + 15) / 16 * 2, kThreads = Options.warps * 32;
#pragma unroll
    for (int start = 0; start < Rows * kChunks; start += kThreads) {
      const unsigned index = start + threadIdx.x, row = index / kChunks, chunk = index % kChunks;
      if (Rows * kChunks % kThreads != 0 && index >= Rows * kChunks) break;
      const bool is_real = first + static_cast<int>(row) < limit && chunk * 8 < Depth;
      copy_async(tile + row * kPitch + chunk * 16, is_real ? source + (first + row) * stride + chunk * 8 : source,
                 is_real);
    }
  }

  __forceinline__ int first_query(int slab) const { return block_.first + (warp_ * kSlabs + slab) * 16; }

  __forceinline__ void load_queries(unsigned tile) {
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) {
#pragma unroll
      for (int step = 0; step < kDepthSteps; ++step) {
        const int row = (warp_ * kSlabs + slab) * 16 + lane_ % 16;
        load_matrices(queries_[slab][step], tile + row * kPitch + step * 32 + lane_ / 16 * 16);
      }
    }
  }

  __forceinline__ void multiply_keys(Scores& scores, unsigned tile) const {
#pragma unroll
    for (int step = 0; step < kDepthSteps; ++step) {
#pragma unroll
      for (int group = 0; group < kKeys / 16; ++group) {
        unsigned keys[4];
        load_matrices(keys, tile + (group * 16 + lane_ / 16 * 8 + lane_ % 8) * kPitch + step * 32 + lane_ / 8 % 2 * 16);
#pragma unroll
        for (int slab = 0; slab < kSlabs; ++slab) {
          multiply_add<T>(scores[slab] + 8 * group, queries_[slab][step], keys[0], keys[1]);
          multiply_add<T>(scores[slab] + 8 * group + 4, queries_[slab][step], keys[2], keys[3]);
        }
      }
    }
  }

  __forceinline__ void multiply_values(const Scores& weights, unsigned tile) {
#pragma unroll
    for (int group = 0; group < kKeys / 16; ++group) {
      unsigned packed[kSlabs][4];
#pragma unroll
      for (int slab = 0; slab < kSlabs; ++slab) Softmax::pack(packed[slab], weights[slab], group);
#pragma unroll
      for (int step = 0; step < kValueSteps; ++step) {
        unsigned values[4];
        load_matrices_transposed(values, tile + (group * 16 + lane_ % 16) * kPitch + step * 32 + lane_ / 16 * 16);
#pragma unroll
        for (int slab = 0; slab < kSlabs; ++slab) {
          multiply_add<T>(sums_[slab] + 8 * step, packed[slab], values[0], values[1]);
          multiply_add<T>(sums_[slab] + 8 * step + 4, packed[slab], values[2], values[3]);
        }
      }
    }
  }

  const Arguments a_;
  const int lane_ = threadIdx.x % 32, warp_ = threadIdx.x / 32;
  const QueryBlock<kQueries> block_;
  unsigned queries_[kSlabs][kDepthSteps][4]{};
  typename Softmax::Sums sums_[kSlabs]{};
  Softmax softmax_[kSlabs];
};

}  // namespace ingot
