#pragma once

#include "prelude.cuh"

namespace ingot {

template <class T>
__forceinline__ T exchange(T value, int lane_mask) {
  if constexpr (sizeof(T) < 4) {
    return static_cast<T>(__shfl_xor_sync(~0U, static_cast<int>(value), lane_mask));
  } else {
    return __shfl_xor_sync(~0U, value, lane_mask);
  }
}

/// The sum over this lane and those below it.
__forceinline__ int sum_through_lane(int value) {
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    if (const int below = __shfl_up_sync(~0U, value, distance); threadIdx.x % 32 >= distance) value += below;
  }
  return value;
}

/// Combines each of N values over the `Team` threads that work on one row, and gives all of them the result.
/// Neighbours in a team are `Step` threads apart. A team that spans several warps spans the whole block.
template <int Team, int Step, class T, int N, class Combine>
__forceinline__ void reduce_over_team(T (&values)[N], T neutral, Combine combine) {
  constexpr int kSpan = Team * Step;
  const auto within_warp = [&] {
#pragma unroll
    for (int mask = Step; mask < (kSpan < 32 ? kSpan : 32); mask *= 2) {
#pragma unroll
      for (T& value : values) value = combine(value, exchange(value, mask));
    }
  };
  within_warp();
  if constexpr (kSpan > 32) {
    constexpr int kWarps = kSpan / 32;
    // Each call site has a `Combine` type of its own, and so its own array.
    __shared__ T partial[N][kWarps * Step];
    const int lane = threadIdx.x % 32;
    if (lane < Step) {
#pragma unroll
      for (int i = 0; i < N; ++i) partial[i][threadIdx.x / 32 * Step + lane] = values[i];
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < N; ++i) {
      values[i] = neutral;
#pragma unroll
      for (int at = 0; at < kWarps * Step; at += 32) {
        if (at + lane < kWarps * Step) values[i] = combine(values[i], partial[i][at + lane]);
      }
    }
    within_warp();
  }
}

}  // namespace ingot
