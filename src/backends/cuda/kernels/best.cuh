// Goes through a line of elements from the best down, a batch at a time, so that only what is used gets sorted. It
// serves TopK of a few among many, and non-maximum suppression. A block takes one line.
#pragma once

#include "reduce.cuh"

namespace ingot {

inline constexpr int kBatchSize = 1024;  // And the threads of a block.

/// A value's place in the order of TopK, above its index. No two are equal, and none is 0.
struct Ranked {
  template <class T>
  static __forceinline__ Ranked of(T value, int index, bool largest = true) {
    constexpr unsigned kTop = 1U << 31;
    unsigned bits;
    if constexpr (scalar::kReal<T>) {
      bits = value == 0 ? 0 : __float_as_uint(value);
      bits = value != value ? ~0U : (bits & kTop) != 0 ? ~bits : bits | kTop;
    } else {
      bits = static_cast<unsigned>(value) ^ (scalar::kSigned<T> ? kTop : 0);
    }
    return {static_cast<unsigned long long>(largest ? bits : ~bits) << 32 | ~static_cast<unsigned>(index)};
  }

  __forceinline__ int index() const { return static_cast<int>(~static_cast<unsigned>(key)); }

  unsigned long long key = 0;
};

/// `read(index)` gives an element, which is left out unless `passes(element)`. All threads make the same calls.
template <class Read, class Passes>
class BestFirst {
  using Key = unsigned long long;

 public:
  __forceinline__ BestFirst(long long length, bool largest, Read read, Passes passes)
      : length_(length), largest_(largest), read_(read), passes_(passes) {}

  __forceinline__ bool is_done() const { return ceiling_ == 0; }

  /// Gives the first threads the next elements, in order, and returns how many. It aims at no more than `wanted`.
  __forceinline__ int next(Ranked& mine, long long wanted) {
    Key floor = 1;
    int count = collect(floor);
    if (count > kBatchSize) {
      floor = find_floor(min(wanted, kBatchSize / 2LL));
      count = collect(floor);
    }
    ceiling_ = floor - 1;
    mine.key = sorted(threadIdx.x < count ? shared().keys[threadIdx.x] : 0, count);
    return count;
  }

 private:
  struct Shared {
    Key keys[kBatchSize];
    int bins[kBatchSize];
    int of_warps[kBatchSize / 32];
    int count, bin, taken;
  };

  static __forceinline__ Shared& shared() {
    __shared__ Shared memory;
    return memory;
  }

  // Several loads are issued before any is used.
  template <class Visit>
  __forceinline__ void for_each_within(Key low, Key high, Visit visit) const {
    const auto consider = [&](auto element, unsigned index) {
      if (!passes_(element)) return;
      if (const Key key = Ranked::of(element, index, largest_).key; key >= low && key <= high) visit(key);
    };
    if (length_ <= kBatchSize) {
      if (threadIdx.x < length_) consider(read_(threadIdx.x), threadIdx.x);
      return;
    }
    constexpr int kAhead = 10;
    for (unsigned first = threadIdx.x; first < length_; first += kAhead * kBatchSize) {
      decltype(read_(0)) elements[kAhead]{};
#pragma unroll
      for (int i = 0; i < kAhead; ++i) {
        if (first + i * kBatchSize < length_) elements[i] = read_(first + i * kBatchSize);
      }
#pragma unroll
      for (int i = 0; i < kAhead; ++i) {
        if (first + i * kBatchSize < length_) consider(elements[i], first + i * kBatchSize);
      }
    }
  }

  __forceinline__ int collect(Key floor) const {
    __syncthreads();
    if (threadIdx.x == 0) shared().count = 0;
    __syncthreads();
    for_each_within(floor, ceiling_, [](Key key) {
      if (const int slot = atomicAdd(&shared().count, 1); slot < kBatchSize) shared().keys[slot] = key;
    });
    __syncthreads();
    return shared().count;
  }

  static __forceinline__ int sum_through_thread(int value) {
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    value = sum_through_lane(value);
    if (lane == 31) shared().of_warps[warp] = value;
    __syncthreads();
    for (int other = 0; other < warp; ++other) value += shared().of_warps[other];
    return value;
  }

  /// A key with between `least` and a batch of the remaining ones at or above it. Each round counts the keys of a
  /// range in bins, takes the best bins that fit, and narrows the range to the bin that does not.
  __forceinline__ Key find_floor(int least) const {
    Key low = 0, high = ~0ULL;
    int taken = 0;
    for (int shift = 54;; shift = max(shift - 10, 0)) {
      shared().bins[threadIdx.x] = 0;
      __syncthreads();
      for_each_within(max(low, 1ULL), min(high, ceiling_),
                      [&](Key key) { atomicAdd(&shared().bins[(key - low) >> shift], 1); });
      __syncthreads();
      const int bin = kBatchSize - 1 - threadIdx.x, own = shared().bins[bin];
      const int through = taken + sum_through_thread(own);
      if (through > kBatchSize && through - own <= kBatchSize) shared().bin = bin, shared().taken = through - own;
      __syncthreads();
      low += static_cast<Key>(shared().bin) << shift;
      high = low + ((1ULL << shift) - 1);
      taken = shared().taken;
      if (taken >= least) return high + 1;
    }
  }

  // A bitonic network, falling, of the warps up to the next power of two.
  static __forceinline__ Key sorted(Key key, int count) {
    const unsigned place = threadIdx.x, threads = 1U << (32 - __clz(max(count, 32) - 1));
    if (__all_sync(~0U, place >= threads)) return key;
    const auto meet = [&](Key other, unsigned run, unsigned stride) {
      key = (other > key) == (((place & stride) == 0) == ((place & run) == 0)) ? other : key;
    };
    const auto within_warp = [&](unsigned run, unsigned widest) {
#pragma unroll
      for (unsigned stride = widest; stride > 0; stride /= 2) meet(__shfl_xor_sync(~0U, key, stride), run, stride);
    };
    const auto gather = [&] { asm volatile("bar.sync 1, %0;" ::"r"(threads) : "memory"); };
#pragma unroll
    for (unsigned run = 2; run <= 32; run *= 2) within_warp(run, run / 2);
#pragma unroll 1
    for (unsigned run = 64; run <= threads; run *= 2) {
#pragma unroll 1
      for (unsigned stride = run / 2; stride >= 32; stride /= 2) {
        shared().keys[place] = key;
        gather();
        meet(shared().keys[place ^ stride], run, stride);
        gather();
      }
      within_warp(run, 16);
    }
    return key;
  }

  unsigned length_;
  bool largest_;
  Read read_;
  Passes passes_;
  Key ceiling_ = ~0ULL;  // Of the keys that remain.
};

/// TopK along the middle axis of [outer, length, inner], for elements of up to 32 bits.
template <class T>
__forceinline__ void take_best(const T* x, T* values, long long* indices, long long length, long long inner,
                               long long count, bool largest) {
  const T* line = x + blockIdx.x / inner * length * inner + blockIdx.x % inner;
  const long long start = blockIdx.x / inner * count * inner + blockIdx.x % inner;
  BestFirst best(
      length, largest, [=](unsigned index) { return widen(line[index * inner]); }, [](auto) { return true; });
  follow_previous_kernel();
  for (long long done = 0; done < count && !best.is_done();) {
    Ranked mine;
    const int batch = best.next(mine, count - done);
    if (threadIdx.x < batch && done + threadIdx.x < count) {
      values[start + (done + threadIdx.x) * inner] = line[mine.index() * inner];
      indices[start + (done + threadIdx.x) * inner] = mine.index();
    }
    done += batch;
  }
}

}  // namespace ingot
