// Non-maximum suppression in two kernels, each with a block or a cluster for every image and class: one selects, and
// one closes the gaps between the selections. Boxes are compared all with all, and not in turn, since that would leave
// most warps idle.
#pragma once

#include "best.cuh"
#include "cluster.cuh"

namespace ingot {

struct Selections {
  int* workspace;
  long long groups, classes, boxes, most;

  __forceinline__ int& count(long long group) const { return workspace[group]; }
  __forceinline__ int* kept(long long group) const { return workspace + groups + group * most; }
};

using Box = Vector<float, 4>;

inline constexpr int kSpan = 8;

/// A bit for each of `kSpan` boxes that overlaps `box` by more than the threshold, among those in `wanted`.
__forceinline__ unsigned hiders_among(const Box* others, unsigned wanted, Box box, float threshold) {
  // All at once and with no division. Only those too near the threshold to tell are then worked out exactly.
  const float area = (box.at[2] - box.at[0]) * (box.at[3] - box.at[1]);
  unsigned near = threshold < 0 ? (1U << kSpan) - 1 : 0, sure = 0;
#pragma unroll
  for (int index = 0; index < kSpan; ++index) {
    const Box other = others[index];
    const float height = fmaxf(fminf(other.at[2], box.at[2]) - fmaxf(other.at[0], box.at[0]), 0);
    const float shared = height * (fminf(other.at[3], box.at[3]) - fmaxf(other.at[1], box.at[1]));
    const float both = area + (other.at[2] - other.at[0]) * (other.at[3] - other.at[1]) - shared;
    const float excess = shared - threshold * both, doubt = 1e-5F * both + 1e-30F;
    if ((shared > 0) & !(excess < -doubt)) near |= 1U << index;
    if (excess > doubt) sure |= 1U << index;
  }
  unsigned hiders = near & wanted & sure;
  for (near &= wanted & ~sure; near != 0; near &= near - 1) {
    if (scalar::overlap(others[__ffs(near) - 1].at, box.at) > threshold) hiders |= near & -near;
  }
  return hiders;
}

/// Decides on half a batch at a time, which is as many as have room for all their pairs.
struct BoxBatch {
  static constexpr int kWarps = kBatchSize / 32, kHalf = kBatchSize / 2;

  /// Where the pairs of a warp's boxes with those of warp 0 are; the other warps up to its own follow.
  static __forceinline__ int pairs_of(int warp) { return warp * (warp + 1) / 2; }

  /// Whether the first `count` of `kept` hide this thread's box.
  __forceinline__ bool hide(const Box* all, const int* kept, int count, Box box, bool is_there, float threshold) {
    unsigned found = 0;
    for (int start = 0; start < count; start += kBatchSize) {
      boxes[threadIdx.x] = start + threadIdx.x < count ? all[kept[start + threadIdx.x]] : Box{};
      __syncthreads();
      for (int first = 0; is_there && found == 0 && first < min(count - start, kBatchSize); first += kSpan) {
        found = hiders_among(boxes + first, ~0U >> max(32 - (count - start - first), 0), box, threshold);
      }
      __syncthreads();
    }
    return found != 0;
  }

  /// All the warps of the cluster share the pairs, however few boxes there are.
  template <int Blocks>
  __forceinline__ void compare(int first, int warps, float threshold) {
    const int lane = threadIdx.x % 32;
    constexpr int kParts = 32 / kSpan;
    const int start = threadIdx.x / 32 * Blocks + blockIdx.x % Blocks;
    for (int task = start; task < kParts * pairs_of(warps); task += kWarps * Blocks) {
      const int pair = task / kParts, part = task % kParts;
      const int own = static_cast<int>(__fsqrt_rn(2 * pair + 0.5F) - 0.5F);
      const int other = 32 * (pair - pairs_of(own)) + kSpan * part, mine = 32 * own + lane;
      const unsigned earlier = (1U << min(max(mine - other, 0), kSpan)) - 1;
      const unsigned char found = hiders_among(boxes + first + other, earlier, boxes[first + mine], threshold);
      store_in_all<Blocks>(reinterpret_cast<unsigned char*>(&hiders[pair][lane]) + part, found);
    }
  }

  /// A bit for each box that is kept. A box is kept if no kept one hides it, which has one solution, and each round
  /// settles at least one more link of every chain.
  __forceinline__ const unsigned* decide(bool is_there) {
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, own = threadIdx.x % kHalf / 32;
    unsigned mine[kWarps / 2];
#pragma unroll
    for (int other = 0; other < kWarps / 2; ++other) {
      mine[other] = is_there && other <= own ? hiders[pairs_of(own) + other][lane] : 0;
    }
    unsigned chosen = __ballot_sync(~0U, is_there), before = 0;
    const bool has_boxes = chosen != 0;
    for (int round = 0;; round ^= 1) {
      if (lane == 0) guesses[round][warp] = chosen;
      if (__syncthreads_or(chosen != before) == 0) return guesses[round];
      if (!has_boxes) continue;
      const auto* words = reinterpret_cast<const Vector<unsigned, 4>*>(guesses[round] + (warp - own));
      unsigned found = 0;
#pragma unroll
      for (int other = 0; other < kWarps / 2; other += 4) {
        const auto four = words[other / 4];
#pragma unroll
        for (int index = 0; index < 4; ++index) found |= mine[other + index] & four.at[index];
      }
      before = chosen;
      chosen = __ballot_sync(~0U, is_there && found == 0);
    }
  }

  Box boxes[kBatchSize];
  unsigned hiders[kWarps / 2 * (kWarps / 2 + 1) / 2][32];
  alignas(16) unsigned guesses[2][kWarps];
};

/// Each thread holds one box of a batch. The blocks of a cluster share the comparing, and each does all the rest.
/// Returns how many were kept.
template <int Blocks, bool HasLeast>
__forceinline__ int select_boxes(Selections s, const float* all_boxes, const float* all_scores,
                                 const float* most_overlap, const long long* given_limit, const float* least_score) {
  __shared__ BoxBatch batch;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const unsigned group = blockIdx.x / Blocks;
  const Box* boxes = reinterpret_cast<const Box*>(all_boxes) + group / static_cast<unsigned>(s.classes) * s.boxes;
  const float* scores = all_scores + group * s.boxes;
  int* const kept = s.kept(group);
  follow_previous_kernel();
  const float threshold = *most_overlap, least = HasLeast ? *least_score : 0;
  const int limit = max(min(*given_limit, s.most), 0LL);
  BestFirst best(
      s.boxes, true, [=](unsigned index) { return scores[index]; },
      [=](float score) { return !HasLeast || score > least; });

  int count = 0;
  do {
    Ranked mine;
    const int size = best.next(mine, kBatchSize);
    const Box box = threadIdx.x < size ? boxes[mine.index()] : Box{};
    for (int first = 0; first < size && count < limit; first += BoxBatch::kHalf) {
      const int end = min(size, first + BoxBatch::kHalf);
      bool is_there = threadIdx.x >= first && threadIdx.x < end;
      is_there = !batch.hide(boxes, kept, count, box, is_there, threshold) && is_there;
      batch.boxes[threadIdx.x] = box;
      meet_cluster<Blocks>();
      batch.compare<Blocks>(first, (end - first + 31) / 32, threshold);
      meet_cluster<Blocks>();
      const unsigned* chosen = batch.decide(is_there);
      const int through = sum_through_lane(__popc(chosen[lane]));
      const int rank = count + __shfl_sync(~0U, through, warp) - __popc(chosen[warp] >> lane);
      if ((chosen[warp] >> lane & 1) != 0 && rank < limit) kept[rank] = mine.index();
      count += __shfl_sync(~0U, through, 31);
      __syncthreads();
    }
  } while (count < limit && !best.is_done());
  if (threadIdx.x == 0) s.count(group) = min(count, limit);
  return min(count, limit);
}

/// In place of the second kernel, where there is one group.
__forceinline__ void give_selection(Selections s, int count, long long* total, long long* places) {
  if (blockIdx.x > 0) return;
  if (threadIdx.x == 0) *total = count;
  for (long long at = threadIdx.x; at < s.most; at += blockDim.x) places[at] = at < count ? s.kept(0)[at] : 0;
}

/// It has a block even if there are no groups.
__forceinline__ void join_selections(Selections s, long long* total, long long* places) {
  const long long group = blockIdx.x;
  follow_previous_kernel();
  long long before = 0, all = 0;
#pragma unroll 4
  for (long long other = threadIdx.x % 32; other < s.groups; other += 32) {
    all += s.count(other);
    if (other < group) before += s.count(other);
  }
#pragma unroll
  for (int distance = 16; distance > 0; distance /= 2) {
    before += __shfl_xor_sync(~0U, before, distance);
    all += __shfl_xor_sync(~0U, all, distance);
  }
  if (group == 0 && threadIdx.x == 0) *total = all;
  if (group == s.groups) return;
  const int count = s.count(group);
  for (long long at = threadIdx.x; at < s.most; at += blockDim.x) {
    if (at < count) places[before + at] = group * s.boxes + s.kept(group)[at];
    if (group * s.most + at >= all) places[group * s.most + at] = 0;
  }
}

}  // namespace ingot
