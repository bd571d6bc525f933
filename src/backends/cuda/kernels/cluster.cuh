// Blocks of a cluster, from sm_90 on. A cluster of one is a plain block, which every GPU has.
#pragma once

#include "prelude.cuh"

namespace ingot {

/// A barrier for all their threads. No block may be written to before it has come to one.
template <int Blocks>
__forceinline__ void meet_cluster() {
  if constexpr (Blocks == 1) {
    __syncthreads();
  } else {
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
  }
}

/// To the same place in the shared memory of every block.
template <int Blocks, class T>
__forceinline__ void store_in_all(T* target, T value) {
  if constexpr (Blocks == 1) {
    *target = value;
  } else {
#pragma unroll
    for (int block = 0; block < Blocks; ++block) {
      T* there;
      asm("mapa.u64 %0, %1, %2;" : "=l"(there) : "l"(target), "r"(block));
      *there = value;
    }
  }
}

}  // namespace ingot
