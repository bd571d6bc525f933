// Matrix products and convolutions on Hopper, with any elementwise tail. One warp feeds a ring of tiles through the
// copy engine, starting on the weights while the previous kernel still runs. One or two groups of four warps multiply.
//
// The weights are packed as [step][column][depth], swizzled, so a tile is one run of bytes. Their columns are permuted
// so that the sums in a thread's registers are neighbours in the result: the tail needs no shared memory.
//
// With a head, the input is not copied: each thread computes its share into registers. The weights' depth is then
// permuted as their columns are, so that this share is a run of neighbours too.
//
// Depths count units of 16 bits, whatever the type.
#pragma once

#include "hopper.cuh"
#include "wgmma.cuh"

namespace ingot {

/// The same as in tactics/tiling.h, which explains it.
struct GemmOptions {
  int slabs, width, groups;
  bool alternates;
  int sharers, splits, stages, lanes;
  int depth, channels, columns, padded_columns;
  int head_steps;  // How many steps a head computes at a time, or 0 without one.
};

/// How a convolution's windows become rows. All are 1 or 0 for a matrix.
struct Windows {
  bool are_gathered;
  bool are_grouped;  // Whether a tile of columns reads only the channels in the same places.
  int taps[2], strides[2], dilations[2];
};

struct GemmArguments {
  const TensorMap* input;  // Null with a head.
  const void* weights;
  int rows;
  int height, width, top, left;  // Of a convolution's result and padding.
};

template <int... Values>
struct Sequence {};

template <int Count, int... Values>
__forceinline__ auto count_to() {
  if constexpr (Count == 0) {
    return Sequence<Values...>{};
  } else {
    return count_to<Count - 1, Count - 1, Values...>();
  }
}

template <class T, GemmOptions O, Windows W>
class Gemm {
  static constexpr int kRowBytes = O.depth * 2;
  static constexpr int kPartners = O.alternates ? 1 : O.groups;  // The groups that work on one tile.
  static constexpr int kRows = 64 * O.slabs * kPartners;
  static constexpr bool kHasHead = O.head_steps > 0;
  static constexpr int kInputBytes = kHasHead ? 0 : kRows * kRowBytes, kWeightBytes = O.width * kRowBytes;
  static constexpr int kStageBytes = kInputBytes + kWeightBytes;
  static constexpr int kStepsPerTap = (O.channels + O.depth - 1) / O.depth;
  static constexpr int kAllSteps = kStepsPerTap * W.taps[0] * W.taps[1];
  static constexpr int kProducts = kStepsPerTap == 1 ? (O.channels + 15) / 16 : O.depth / 16;
  static constexpr int kColumnTiles = (O.columns + O.width - 1) / O.width;
  static constexpr int kCluster = O.sharers * O.splits;
  // A piece is what a thread has of one row of a run of 4 * lanes columns.
  static constexpr int kRuns = O.width / (4 * O.lanes), kPieces = O.slabs * 2 * kRuns;
  static constexpr int kPieceBytes = 32 * O.lanes * sizeof(float);  // For a whole warp.
  static constexpr int kOwnedPieces = (4 * O.groups * kPieces + O.splits - 1) / O.splits;
  static constexpr int kInboxBytes = O.splits > 1 ? kOwnedPieces* O.splits* kPieceBytes : 0;
  // The tail's operands for this many pieces are fetched together, the first batch of them before the products.
  static constexpr int kBatch = O.slabs * O.width <= 128 ? kPieces : kPieces / 2;

  using Sum = SumOf<T>;
  using Sums = Sum[O.slabs][O.width / 2];

 public:
  __forceinline__ explicit Gemm(const GemmArguments& arguments) : a_(arguments) {}

  /// codegen/ends.h describes both.
  template <class Head, class Tail>
  __forceinline__ void run(Head head, Tail tail) {
    // Where the rows are counted on the device, the grid is that of their bound.
    if (first_tile_ >= tiles_) return;
    if (warp_ == 0) start_barriers();
    publish_barriers<(kCluster > 1)>();
    release_next_kernel();
    if (warp_ >= 4 * O.groups) {
      if constexpr (O.groups > 1) asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
      if (warp_ == 4 * O.groups && is_elected()) feed();
    } else {
      if constexpr (O.groups > 1) asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
      await_previous_kernel();
      consume(head, tail);
    }
  }

 private:
  static __forceinline__ char* memory() {
    extern __shared__ __align__(1024) char shared[];
    return shared;
  }

  __forceinline__ void start_barriers() const {
    if (lane_ < O.stages) {
      full_[lane_].start(1);
      empty_[lane_].start(4 * kPartners * O.sharers);
    }
    if (lane_ < 2) turn_[lane_].start(4);
    if (O.splits > 1 && lane_ == 0) {
      delivered_.start(1);
      delivered_.arrive_expecting((4 * O.groups * kPieces - rank_ + O.splits - 1) / O.splits * O.splits * kPieceBytes);
    }
  }

  __forceinline__ int first_row(int tile) const {
    return (tile / kColumnTiles * O.sharers + (O.sharers > 1 ? rank_ : 0)) * kRows;
  }
  static __forceinline__ int first_column(int tile) { return tile % kColumnTiles * O.width; }

  __forceinline__ void copy_weights(int tile, int step, int slot) const {
    const long long row = static_cast<long long>(step) * O.padded_columns + first_column(tile);
    const char* source = static_cast<const char*>(a_.weights) + row * kRowBytes;
    const unsigned target = ring_ + slot * kStageBytes + kInputBytes;
    full_[slot].arrive_expecting(kStageBytes);
    if constexpr (O.sharers > 1) {
      constexpr int kShare = kWeightBytes / O.sharers;
      copy_bytes_to_all<O.sharers>(target + rank_ * kShare, source + rank_ * kShare, kShare, full_[slot]);
    } else {
      copy_bytes(target, source, kWeightBytes, full_[slot]);
    }
  }

  __forceinline__ int4 corner(int tile) const {
    const int row = first_row(tile);
    if constexpr (!W.are_gathered) return {0, row, 0, 0};
    const int line = static_cast<unsigned>(row) / a_.width, image = static_cast<unsigned>(line) / a_.height;
    return {W.are_grouped ? first_column(tile) : 0, (row - line * a_.width) * W.strides[1] - a_.left,
            (line - image * a_.height) * W.strides[0] - a_.top, image};
  }

  __forceinline__ void copy_input(int4 at, unsigned step, int slot) const {
    const unsigned target = ring_ + slot * kStageBytes, tap = step / kStepsPerTap;
    at.x += step % kStepsPerTap * O.depth;
    if constexpr (W.are_gathered) {
      copy_taps(target, *a_.input, at, tap % W.taps[1] * W.dilations[1], tap / W.taps[1] * W.dilations[0], full_[slot]);
    } else if constexpr (!kHasHead) {
      copy_box(target, *a_.input, at.x, at.y, full_[slot]);
    }
  }

  __forceinline__ void feed() const {
    if constexpr (!kHasHead) prefetch(*a_.input);
    int early = min(steps_, O.stages);
    for (int step = 0; step < early; ++step) copy_weights(first_tile_, first_step_ + step, step);
    int4 at = corner(first_tile_);
    if constexpr (!kHasHead) await_previous_kernel();
    for (int step = 0; step < early; ++step) copy_input(at, first_step_ + step, step);

    Cursor<O.stages> cursor(early);
    for (int tile = first_tile_; tile < tiles_; tile += tile_stride_, early = 0, at = corner(tile)) {
#pragma unroll 1
      for (int step = early; step < steps_; ++step, cursor.advance()) {
        empty_[cursor.slot].wait(cursor.parity ^ 1);
        copy_input(at, first_step_ + step, cursor.slot);
        copy_weights(tile, first_step_ + step, cursor.slot);
      }
    }
    // The other blocks still arrive at this one's barriers, so it must stay until they have.
    if constexpr (O.sharers > 1) {
      for (int slot = 0; slot < O.stages; ++slot, cursor.advance()) empty_[cursor.slot].wait(cursor.parity ^ 1);
    }
  }

  __forceinline__ void release(int slot) const {
    if constexpr (O.sharers > 1) {
      if (lane_ < O.sharers) empty_[slot].arrive_in(lane_);
    } else {
      if (lane_ == 0) empty_[slot].arrive();
    }
  }

  // Groups that alternate take turns at the tensor cores, so one runs its tail while the other multiplies.
  __forceinline__ void multiply(Sums& sums, int round) const {
    if (O.alternates && round > 0) turn_[group_].wait((round - 1) / 2 % 2);
    Cursor<O.stages> cursor(round * steps_);
    int previous = 0;
#pragma unroll 1
    for (int step = 0; step < steps_; ++step, previous = cursor.slot, cursor.advance()) {
      const unsigned stage = ring_ + cursor.slot * kStageBytes;
      const Tile<kRowBytes> input(stage + (O.alternates ? 0 : group_) * 64 * O.slabs * kRowBytes);
      const Tile<kRowBytes> weights(stage + kInputBytes);
      full_[cursor.slot].wait(cursor.parity);
      begin_products();
#pragma unroll
      for (int part = 0; part < kProducts; ++part) {
#pragma unroll
        for (int slab = 0; slab < O.slabs; ++slab) {
          multiply_tiles<T>(sums[slab], input.at(64 * slab, 32 * part), weights.at(0, 32 * part), step + part);
        }
      }
      commit_products();
      await_products<1>();
      if (step > 0) release(previous);
    }
    if (O.alternates && lane_ == 0) turn_[group_ ^ 1].arrive();
    await_products<0>();
    release(previous);
#pragma unroll
    for (auto& slab : sums) pin(slab);
  }

  // The loads of several steps are in flight together. Other blocks use the tensor cores meanwhile.
  template <class Head>
  __forceinline__ void multiply(Sums& sums, int round, int tile, Head head) const {
    constexpr int kRunsOfStep = O.depth / 32;
    Cursor<O.stages> cursor(round * steps_);
#pragma unroll 1
    for (int first = 0; first < steps_; first += O.head_steps) {
      unsigned input[O.head_steps][2 * kRunsOfStep][O.slabs][4];
#pragma unroll
      for (int index = 0; index < O.head_steps * kRunsOfStep * 2 * O.slabs; ++index) {
        const int within = index % (2 * O.slabs), run = index / (2 * O.slabs), step = run / kRunsOfStep;
        const int depth = (first_step_ + first) * O.depth + 32 * run + lane_ % 4 * 8;
        const bool is_wanted = first + step < steps_ && depth < O.channels;
        const uint4 pairs = head(min(own_row(tile, within), a_.rows - 1), depth, is_wanted);
        auto* parts = input[step] + run % kRunsOfStep * 2;
        parts[0][within / 2][within % 2] = pairs.x, parts[0][within / 2][within % 2 + 2] = pairs.y;
        parts[1][within / 2][within % 2] = pairs.z, parts[1][within / 2][within % 2 + 2] = pairs.w;
      }
#pragma unroll
      for (int step = 0; step < O.head_steps; ++step) {
        if (first + step == steps_) break;
        const Tile<kRowBytes> weights(ring_ + cursor.slot * kStageBytes);
        full_[cursor.slot].wait(cursor.parity);
        begin_products();
#pragma unroll
        for (int part = 0; part < 2 * kRunsOfStep; ++part) {
#pragma unroll
          for (int slab = 0; slab < O.slabs; ++slab) {
            multiply_tiles<T>(sums[slab], input[step][part][slab], weights.at(0, 32 * part), first + step + part);
          }
        }
        commit_products();
        await_products<0>();
        release(cursor.slot);
        cursor.advance();
      }
    }
#pragma unroll
    for (auto& slab : sums) pin(slab);
  }

  // Where blocks split the depth, each piece has one owner, who adds up the parts in a fixed order.
  __forceinline__ int owner_of(int piece) const { return (warp_ * kPieces + piece) % O.splits; }
  __forceinline__ bool owns(int piece) const { return O.splits == 1 || owner_of(piece) == rank_; }
  __forceinline__ int inbox_offset(int piece, int sender, int lane) const {
    const int place = (warp_ * kPieces + piece) / O.splits * O.splits + sender;
    return O.stages * kStageBytes + place * kPieceBytes + lane / 4 * 512 + lane_ * 16;
  }

  static __forceinline__ Vector<Sum, O.lanes> own_part(const Sums& sums, int piece) {
    Vector<Sum, O.lanes> part;
#pragma unroll
    for (int lane = 0; lane < O.lanes; ++lane) {
      const int run = piece / (2 * O.slabs), row = piece % (2 * O.slabs);
      part.at[lane] = sums[row / 2][(run * O.lanes / 2 + lane / 2) * 4 + row % 2 * 2 + lane % 2];
    }
    return part;
  }

  __forceinline__ void exchange(const Sums& sums) const {
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece) {
      const auto part = own_part(sums, piece);
#pragma unroll
      for (int lane = 0; lane < O.lanes; lane += 4) {
        send(owner_of(piece), ring_ + inbox_offset(piece, rank_, lane), part.at + lane, delivered_);
      }
    }
    delivered_.wait(0);
  }

  __forceinline__ Vector<Sum, O.lanes> total(const Sums& sums, int piece) const {
    if constexpr (O.splits == 1) return own_part(sums, piece);
    Vector<Sum, O.lanes> sum{};
#pragma unroll
    for (int index = 0; index < O.splits * O.lanes; index += 4) {
      const int lane = index % O.lanes;
      const auto part =
          load<4, false>(reinterpret_cast<const Sum*>(memory() + inbox_offset(piece, index / O.lanes, lane)), true);
#pragma unroll
      for (int at = 0; at < 4; ++at) sum.at[lane + at] += part.at[at];
    }
    return sum;
  }

  /// A thread has two rows in each slab.
  __forceinline__ int own_row(int tile, int within) const {
    return first_row(tile) + ((O.alternates ? 0 : group_) * O.slabs + within / 2) * 64 + warp_ % 4 * 16 +
           within % 2 * 8 + lane_ / 4;
  }

  // A piece past the edge reads the last real one's operands, and stores nothing.
  template <class Tail>
  __forceinline__ auto fetch(Tail tail, int tile, int piece) const {
    const int row = own_row(tile, piece % (2 * O.slabs));
    const int column = first_column(tile) + (piece / (2 * O.slabs) * 4 + lane_ % 4) * O.lanes;
    if constexpr (O.columns % O.width == 0)
      return tail(min(row, a_.rows - 1), column, row < a_.rows);
    else
      return tail(min(row, a_.rows - 1), min(column, O.columns - O.lanes), row < a_.rows && column < O.columns);
  }

  template <int First, class Tail, class Between, int... Offsets>
  __forceinline__ void finish(Tail tail, int tile, const Sums& sums, Between between, Sequence<Offsets...>) const {
    const decltype(fetch(tail, 0, 0)) rests[] = {fetch(tail, tile, First + Offsets)...};
    between();
    ((owns(First + Offsets) ? rests[Offsets](total(sums, First + Offsets).at) : void()), ...);
  }

  template <class Head, class Tail>
  __forceinline__ void consume(Head head, Tail tail) const {
    constexpr int kTurns = O.alternates ? O.groups : 1;
#pragma unroll 1
    for (int round = O.alternates ? group_ : 0; first_tile_ + round * tile_stride_ < tiles_; round += kTurns) {
      const int tile = first_tile_ + round * tile_stride_;
      Sums sums;
      const auto compute = [&] {
        if constexpr (kHasHead) {
          multiply(sums, round, tile, head);
        } else {
          multiply(sums, round);
        }
        if constexpr (O.splits > 1) exchange(sums);
      };
      finish<0>(tail, tile, sums, compute, count_to<kBatch>());
      if constexpr (kBatch < kPieces) finish<kBatch>(tail, tile, sums, [] {}, count_to<kPieces - kBatch>());
    }
  }

  const GemmArguments a_;
  const int warp_ = warp_number(), lane_ = threadIdx.x % 32, group_ = warp_ / 4, rank_ = blockIdx.x % kCluster;
  const int tiles_ = (a_.rows + kRows * O.sharers - 1) / (kRows * O.sharers) * kColumnTiles;
  const int first_tile_ = blockIdx.x / kCluster, tile_stride_ = gridDim.x / kCluster;
  const int first_step_ = O.splits > 1 ? kAllSteps* rank_ / O.splits : 0;
  const int steps_ = O.splits > 1 ? kAllSteps*(rank_ + 1) / O.splits - first_step_ : kAllSteps;
  const unsigned ring_ = shared_address(memory());
  const Barrier full_{ring_ + O.stages * kStageBytes + kInboxBytes};
  const Barrier empty_ = full_[O.stages], turn_ = empty_[O.stages], delivered_ = turn_[2];
};

}  // namespace ingot
