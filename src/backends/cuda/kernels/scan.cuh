// Running sums and products along the middle axis of [outer, length, inner], and the running count that gathers the
// positions of true flags.
#pragma once

#include "reduce.cuh"

namespace ingot {

/// One thread for each line, which suits many lines.
template <class T, class Wide, class Combine>
__forceinline__ void scan_by_thread(const T* x, T* y, long long lines, long long length, long long inner, Wide total,
                                    Combine combine) {
  const long long line = static_cast<long long>(blockIdx.x) * blockDim.x + threadIdx.x;
  follow_previous_kernel();
  if (line >= lines) return;
  const long long start = line / inner * length * inner + line % inner;
  for (long long at = start; at < start + length * inner; at += inner) {
    total = at == start ? widen(x[at]) : combine(total, widen(x[at]));
    y[at] = narrow<T>(total);
  }
}

/// One block for each line, which it takes a stretch at a time.
template <int Threads, class T, class Wide, class Combine>
__forceinline__ void scan_by_block(const T* x, T* y, long long length, long long inner, Wide neutral, Combine combine) {
  constexpr int kEach = 4;
  __shared__ Wide of_warps[Threads / 32];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const long long start = blockIdx.x / inner * length * inner + blockIdx.x % inner;
  const auto from_below = [](Wide value, int distance) {
    return static_cast<Wide>(__shfl_up_sync(~0U, +value, distance));
  };
  follow_previous_kernel();

  Wide carried = neutral;
  for (long long first = threadIdx.x * kEach; first - threadIdx.x * kEach < length; first += Threads * kEach) {
    Wide own[kEach];
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      own[i] = first + i < length ? widen(x[start + (first + i) * inner]) : neutral;
      if (i > 0) own[i] = combine(own[i - 1], own[i]);
    }
    Wide through_lane = own[kEach - 1];
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
      const Wide below = from_below(through_lane, distance);
      if (lane >= distance) through_lane = combine(below, through_lane);
    }
    if (lane == 31) of_warps[warp] = through_lane;
    __syncthreads();
    Wide before = carried;
    for (int other = 0; other < Threads / 32; ++other) {
      if (other == warp) before = carried;
      carried = combine(carried, of_warps[other]);
    }
    const Wide below = from_below(through_lane, 1);
    if (lane > 0) before = combine(before, below);
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      if (first + i < length) y[start + (first + i) * inner] = narrow<T>(combine(before, own[i]));
    }
    __syncthreads();
  }
}

/// One block, in which a thread takes 16 flags at a time.
template <int Threads>
__forceinline__ void true_positions(const boolean* flags, long long* count, long long* positions, long long length) {
  static_assert(Threads == 32 * 32);
  constexpr int kEach = 16;
  __shared__ int of_warps[32];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  follow_previous_kernel();

  long long total = 0;
  for (long long start = 0; start < length; start += Threads * kEach) {
    const long long first = start + threadIdx.x * kEach;
    auto own = load<kEach, false>(flags + first, first + kEach <= length);
    if (first < length && length < first + kEach) {
#pragma unroll
      for (int i = 0; i < kEach; ++i) own.at[i] = load<1, false>(flags + first + i, first + i < length).at[0];
    }
    unsigned found = 0;
#pragma unroll
    for (int i = 0; i < kEach; ++i) found |= (widen(own.at[i]) ? 1U : 0U) << i;
    const int through_lane = sum_through_lane(__popc(found));
    if (start > 0) __syncthreads();
    if (lane == 31) of_warps[warp] = through_lane;
    __syncthreads();
    const int through_warps = sum_through_lane(of_warps[lane]);
    long long* next =
        positions + total + (__shfl_sync(~0U, through_warps, warp) - of_warps[warp] + through_lane - __popc(found));
    for (; found != 0; found &= found - 1) *next++ = first + (__ffs(found) - 1);
    total += __shfl_sync(~0U, through_warps, 31);
  }
  if (threadIdx.x == 0) *count = total;
  for (long long at = total + threadIdx.x; at < length; at += Threads) positions[at] = 0;
}

}  // namespace ingot
