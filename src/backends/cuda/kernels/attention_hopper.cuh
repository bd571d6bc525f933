// Attention on Hopper. Each group of four warps takes 64 queries of one head; the groups of a block share a ring of
// keys and values, which the copy engine fills. While one group exponentiates, others have the tensor cores.
#pragma once

#include "hopper.cuh"
#include "softmax.cuh"
#include "wgmma.cuh"

namespace ingot {

/// The maps are those of q, k and v, as (column, position, head, batch).
template <class T, class Bias, AttentionOptions Options, int Stages>
class HopperAttention {
  using Softmax = RunningSoftmax<T, Bias, Options>;
  static constexpr int kKeys = Options.keys;
  // A head that is deeper than a row of a tile takes two panels of such rows.
  static constexpr int kDeepest = Options.depth > Options.value_depth ? Options.depth : Options.value_depth;
  static constexpr int kRowBytes = kDeepest <= 32 ? 64 : 128, kPanels = kDeepest > 64 ? 2 : 1;
  static constexpr int kQueryBytes = kPanels * Options.warps * 16 * kRowBytes, kKeyBytes = kPanels * kKeys * kRowBytes;

 public:
  using Arguments = AttentionArguments<T, Bias>;
  static constexpr bool kIsPacked = Options.is_packed;
  static constexpr int kQueries = Options.warps * 16;

  __forceinline__ HopperAttention(const Arguments& arguments, const QueryBlock<kQueries>& block, const TensorMap* maps)
      : a_(arguments), maps_(maps), block_(block) {}

  template <class Tail>
  __forceinline__ void run(Tail tail) {
    if (threadIdx.x < 3) prefetch(maps_[threadIdx.x]);
    if (threadIdx.x < Stages) {
      full_[threadIdx.x].start(1);
      empty_[threadIdx.x].start(Options.warps);
    }
    publish_barriers<false>();
    follow_previous_kernel();
    if (warp_ == 0 && is_elected()) {
      for (int tile = 0; tile < min(tiles_, Stages); ++tile) fetch(tile);
    }

    const Bias* bias = a_.bias.at(block_.batch, block_.head);
    const int first_query = block_.first + warp_ * 16;
    Softmax softmax;
    typename Softmax::Sums sums{};
#pragma unroll 1
    for (int tile = 0; tile < tiles_; ++tile) {
      const Cursor<Stages> cursor(tile);
      const unsigned keys = ring_ + cursor.slot * 2 * kKeyBytes;
      const bool is_biased = Softmax::is_biased(a_, bias, tile * kKeys);
      typename Softmax::Scores scores;
      full_[cursor.slot].wait(cursor.parity);
      if (Options.is_packed && (tile + 1) * kKeys > a_.keys) clear_values(keys + kKeyBytes, a_.keys - tile * kKeys);
      multiply_keys(scores, keys);
      softmax.weigh(scores, sums, a_, bias, is_biased, first_query, tile * kKeys);
      multiply_values(sums, scores, keys + kKeyBytes);
      recycle(tile);
    }
    softmax.write(sums, a_, block_, first_query, tail);
  }

 private:
  static __forceinline__ unsigned memory() {
    extern __shared__ __align__(1024) char shared[];
    return shared_address(shared);
  }

  __forceinline__ void fetch(int tile) const {
    const Barrier full = full_[tile % Stages];
    full.arrive_expecting(2 * kKeyBytes + (tile == 0 ? kQueryBytes : 0));
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      if (tile == 0) {
        copy_box(memory() + panel * kQueries * kRowBytes, maps_[0],
                 {panel * 64, block_.start + block_.first, block_.head, block_.batch}, full);
      }
      const unsigned keys = ring_ + tile % Stages * 2 * kKeyBytes + panel * kKeys * kRowBytes;
      const int4 at{panel * 64, block_.start + tile * kKeys, block_.head / a_.heads_per_key, block_.batch};
      copy_box(keys, maps_[1], at, full);
      copy_box(keys + kKeyBytes, maps_[2], at, full);
    }
  }

  // Past a packed sequence lies another or unwritten memory, and a weight of 0 does not hide a NaN.
  static __forceinline__ void clear_values(unsigned address, int first_row) {
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      for (int byte = first_row * kRowBytes + threadIdx.x * 16; byte < kKeys * kRowBytes;
           byte += Options.warps * 32 * 16) {
        asm volatile("st.shared.v4.b32 [%0], {%1, %1, %1, %1};" ::"r"(address + panel * kKeys * kRowBytes + byte),
                     "r"(0)
                     : "memory");
      }
    }
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncthreads();
  }

  // With room to spare, the slot that is refilled is the one before, which the other groups have left by now.
  __forceinline__ void recycle(int tile) const {
    if (tiles_ <= Stages) return;
    if (threadIdx.x % 32 == 0) empty_[tile % Stages].arrive();
    const int done = tile - (Stages > 2 ? 1 : 0);
    if (warp_ == 0 && done >= 0 && done + Stages < tiles_) {
      empty_[done % Stages].wait(done / Stages % 2);
      if (is_elected()) fetch(done + Stages);
    }
    __syncwarp();
  }

  __forceinline__ void multiply_keys(typename Softmax::Scores& scores, unsigned address) const {
    const Tile<kRowBytes> queries(memory() + warp_ / 4 * 64 * kRowBytes), keys(address);
    begin_products();
#pragma unroll
    for (int column = 0; column < Options.depth; column += 16) {
      const int panel = column / 64, byte = column % 64 * 2;
      multiply_tiles<T>(scores, queries.at(panel * kQueries, byte), keys.at(panel * kKeys, byte), column);
    }
    commit_products();
    await_products<0>();
    pin(scores);
  }

  static __forceinline__ void multiply_values(typename Softmax::Sums& sums, const typename Softmax::Scores& weights,
                                              unsigned address) {
    const Tile<kRowBytes> values(address, kKeys * kRowBytes);
    unsigned packed[kKeys / 16][4];
#pragma unroll
    for (int group = 0; group < kKeys / 16; ++group) {
      Softmax::pack(packed[group], weights, group);
#pragma unroll
      for (unsigned& pair : packed[group]) asm volatile("" : "+r"(pair));
    }
    pin(sums);
    begin_products();
#pragma unroll
    for (int group = 0; group < kKeys / 16; ++group)
      multiply_registers<T>(sums, packed[group], values.at(16 * group, 0));
    commit_products();
    await_products<0>();
    pin(sums);
  }

  const Arguments a_;
  const TensorMap* maps_;
  const QueryBlock<kQueries> block_;
  const int warp_ = warp_number(), tiles_ = (block_.end_of_keys(a_, Options.is_causal) + kKeys - 1) / kKeys;
  const unsigned ring_ = memory() + kQueryBytes;
  const Barrier full_{ring_ + Stages * 2 * kKeyBytes}, empty_ = full_[Stages];
};

}  // namespace ingot
