// The gate of a squeeze-and-excitation: a sum over an image's positions and two small products, each with its tail.
//
// A cluster takes one image. Each block sums a share of the channels over a share of the positions. The first product
// is linear, so the blocks apply it to their shares and exchange only its few results. Each then finishes a share of
// the second product. A block's weights reach shared memory while the previous kernel still runs.
#pragma once

#include "cluster.cuh"
#include "mma.cuh"

namespace ingot {

/// The same as in tactics/excite.cpp, which explains it.
struct ExciteOptions {
  int threads, blocks, slices;
  int channels, hidden, columns;
  int slice_width, share_width;
};

/// For each of `Count` rows, a team of neighbouring threads adds up `Length` terms.
template <int Threads, int Count, int Length>
struct Teams {
  static constexpr int size() {
    int size = 1;
    while (size < 32 && size < Length && 2 * size * Count <= Threads) size *= 2;
    return size;
  }

  template <class Term>
  __forceinline__ float sum(Term term) const {
    float total = 0;
#pragma unroll 16
    for (int first = 0; first < Length; first += size()) {
      if (first + member < Length) total += term(first + member);
    }
#pragma unroll
    for (int mask = 1; mask < size(); mask *= 2) total += __shfl_xor_sync(~0U, total, mask);
    return total;
  }

  const int member = threadIdx.x % size(), row = min(static_cast<int>(threadIdx.x) / size(), Count - 1);
  const bool leads = member == 0 && threadIdx.x / size() < Count;
};

/// The first weights are [slice][hidden][slice_width] and the second [block][share_width][hidden], each slice or share
/// in whole vectors. `input(image, position, channel, is_real)` gives eight channels or zeros; codegen/ends.h describes
/// the tails.
template <class T, ExciteOptions O, class Input, class Inner, class Tail>
__forceinline__ void excite(const T* first, const T* second, int positions, float scale, Input input, Inner inner,
                            Tail tail) {
  constexpr int kFirst = O.hidden * O.slice_width, kSecond = (O.share_width * O.hidden + 7) / 8 * 8;
  constexpr int kVectors = O.slice_width / 8, kRows = O.threads / kVectors, kParts = O.blocks / O.slices;
  extern __shared__ __align__(16) char shared[];
  T* const weights = reinterpret_cast<T*>(shared);
  __shared__ float partial[kRows][O.slice_width + 1], pooled[O.slice_width], inbox[O.blocks][O.hidden],
      hidden[O.hidden];

  const int image = blockIdx.x / O.blocks, rank = blockIdx.x % O.blocks, slice = rank % O.slices;
  release_next_kernel();
  for (int at = threadIdx.x * 8; at < kFirst + kSecond; at += O.threads * 8) {
    const T* source = at < kFirst ? first + slice * kFirst + at : second + rank * kSecond + (at - kFirst);
    copy_async(shared_address(weights + at), source, true);
  }
  meet_cluster<O.blocks>();
  await_previous_kernel();

  const Teams<O.threads, O.slice_width, kRows> pool;
  const Teams<O.threads, O.hidden, O.slice_width> squeeze;
  const Teams<O.threads, O.share_width, O.hidden> expand;
  const int column = rank * O.share_width + expand.row;
  const auto activate = inner(image, min(static_cast<int>(threadIdx.x), O.hidden - 1));
  const auto finish = tail(image, min(column, O.columns - 1), expand.leads && column < O.columns);

  const int row = threadIdx.x / kVectors, within = threadIdx.x % kVectors * 8, channel = slice * O.slice_width + within;
  if (row < kRows) {
    constexpr int kInFlight = 8;
    float sums[8] = {};
    const int end = channel < O.channels ? positions : 0;
    for (int start = rank / O.slices * kRows + row; start < end; start += kInFlight * kParts * kRows) {
#pragma unroll
      for (int index = 0; index < kInFlight; ++index) {
        const int position = start + index * kParts * kRows;
        const Vector<float, 8> values = input(image, position, channel, position < end);
#pragma unroll
        for (int lane = 0; lane < 8; ++lane) sums[lane] += values.at[lane];
      }
    }
#pragma unroll
    for (int lane = 0; lane < 8; ++lane) partial[row][within + lane] = sums[lane];
  }
  wait_for_copies();
  __syncthreads();
  const float total = pool.sum([&](int index) { return partial[index][pool.row]; });
  if (pool.leads) pooled[pool.row] = total * scale;
  __syncthreads();

  const float part = squeeze.sum([&](int at) { return pooled[at] * widen(weights[squeeze.row * O.slice_width + at]); });
  if (squeeze.leads) store_in_all<O.blocks>(&inbox[rank][squeeze.row], part);
  meet_cluster<O.blocks>();
  if (threadIdx.x < O.hidden) {
    float sum = 0;
#pragma unroll
    for (int block = 0; block < O.blocks; ++block) sum += inbox[block][threadIdx.x];
    hidden[threadIdx.x] = activate(sum);
  }
  __syncthreads();
  const float sum =
      expand.sum([&](int at) { return hidden[at] * widen(weights[kFirst + expand.row * O.hidden + at]); });
  finish(&sum);
}

}  // namespace ingot
