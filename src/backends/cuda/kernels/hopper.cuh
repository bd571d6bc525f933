// Hopper's barriers in shared memory, its copy engine, and clusters of blocks.
#pragma once

#include "mma.cuh"

namespace ingot {

/// A phase ends when all its arrivals and all the bytes that they announced have come.
struct Barrier {
  __forceinline__ Barrier operator[](int index) const { return {address + 8 * index}; }

  __forceinline__ void start(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }
  __forceinline__ void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }
  __forceinline__ void arrive_expecting(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes) : "memory");
  }
  /// At the same barrier of another block of the cluster.
  __forceinline__ void arrive_in(int block) const {
    asm volatile(
        "{ .reg .b32 there; mapa.shared::cluster.u32 there, %0, %1;"
        "mbarrier.arrive.shared::cluster.b64 _, [there]; }" ::"r"(address),
        "r"(block)
        : "memory");
  }
  /// Until the phase of this parity has ended. The phase before the first counts as odd.
  __forceinline__ void wait(int parity) const {
    asm volatile(
        "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again; }" ::"r"(
            address),
        "r"(parity)
        : "memory");
  }

  unsigned address;
};

/// A place in a ring of buffers, each with its barriers.
template <int Slots>
struct Cursor {
  __forceinline__ explicit Cursor(unsigned position = 0) : slot(position % Slots), parity(position / Slots % 2) {}

  __forceinline__ void advance() {
    if (++slot < Slots) return;
    slot = 0;
    parity ^= 1;
  }

  int slot;
  int parity;
};

/// After the barriers have been started, by every thread.
template <bool InCluster>
__forceinline__ void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  __syncthreads();
  if constexpr (InCluster) asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

/// True in one lane of a warp that has not diverged.
__forceinline__ bool is_elected() {
  unsigned elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xFFFFFFFF; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected != 0;
}

/// The warp's number in its block, in a form that the compiler knows to be the same in all lanes.
__forceinline__ int warp_number() { return __shfl_sync(~0U, threadIdx.x / 32, 0); }

__forceinline__ void prefetch(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory"); }

// Each copy counts its bytes at `done`. Elements outside a tensor arrive as zeros. Coordinates are innermost first.
#define INGOT_TO_SHARED ".shared::cluster.global"
#define INGOT_COUNTED ".mbarrier::complete_tx::bytes"

__forceinline__ void copy_bytes(unsigned target, const void* source, int bytes, Barrier done) {
  asm volatile("cp.async.bulk" INGOT_TO_SHARED INGOT_COUNTED " [%0], [%1], %2, [%3];" ::"r"(target), "l"(source),
               "r"(bytes), "r"(done.address)
               : "memory");
}

/// To the same place in the first `Blocks` blocks of the cluster.
template <int Blocks>
__forceinline__ void copy_bytes_to_all(unsigned target, const void* source, int bytes, Barrier done) {
  asm volatile("cp.async.bulk" INGOT_TO_SHARED INGOT_COUNTED
               ".multicast::cluster [%0], [%1], %2, [%3], %4;" ::"r"(target),
               "l"(source), "r"(bytes), "r"(done.address), "h"(static_cast<unsigned short>((1 << Blocks) - 1))
               : "memory");
}

__forceinline__ void copy_box(unsigned target, const TensorMap& map, int x, int y, Barrier done) {
  asm volatile("cp.async.bulk.tensor.2d" INGOT_TO_SHARED INGOT_COUNTED " [%0], [%1, {%3, %4}], [%2];" ::"r"(target),
               "l"(&map), "r"(done.address), "r"(x), "r"(y)
               : "memory");
}

__forceinline__ void copy_box(unsigned target, const TensorMap& map, int4 at, Barrier done) {
  asm volatile("cp.async.bulk.tensor.4d" INGOT_TO_SHARED INGOT_COUNTED
               " [%0], [%1, {%3, %4, %5, %6}], [%2];" ::"r"(target),
               "l"(&map), "r"(done.address), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w)
               : "memory");
}

/// One tap of consecutive windows, the first of which has its corner `at` (channel, column, row, image).
__forceinline__ void copy_taps(unsigned target, const TensorMap& map, int4 at, unsigned short right,
                               unsigned short down, Barrier done) {
  asm volatile("cp.async.bulk.tensor.4d" INGOT_TO_SHARED ".im2col" INGOT_COUNTED
               " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(target),
               "l"(&map), "r"(done.address), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "h"(right), "h"(down)
               : "memory");
}

/// Writes 16 bytes to another block of the cluster, and counts them at its barrier.
__forceinline__ void send(int block, unsigned target, const void* values, Barrier done) {
  uint4 words;
  memcpy(&words, values, sizeof words);
  asm volatile(
      "{ .reg .b32 to, counter; mapa.shared::cluster.u32 to, %1, %0; mapa.shared::cluster.u32 counter, %2, %0;"
      "st.async.weak.shared::cluster" INGOT_COUNTED ".v4.b32 [to], {%3, %4, %5, %6}, [counter]; }" ::"r"(block),
      "r"(target), "r"(done.address), "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w)
      : "memory");
}

}  // namespace ingot
