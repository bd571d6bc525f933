#pragma once

#include "prelude.cuh"

namespace ingot {

/// Each thread copies 16 bytes. Both addresses are aligned to that.
__forceinline__ void copy_bytes(const void* source, void* target, long long bytes) {
  const long long vector = static_cast<long long>(blockIdx.x) * blockDim.x + threadIdx.x;
  follow_previous_kernel();
  if ((vector + 1) * 16 <= bytes) {
    static_cast<uint4*>(target)[vector] = static_cast<const uint4*>(source)[vector];
    return;
  }
  for (long long at = vector * 16; at < bytes; ++at)
    static_cast<char*>(target)[at] = static_cast<const char*>(source)[at];
}

/// All the threads of the grid share the copy. `Lanes` divides `count`.
template <int Lanes, class T>
__forceinline__ void copy_if_moved(const T* source, T* target, long long count) {
  if (source == target) return;
  const long long threads = static_cast<long long>(gridDim.x) * blockDim.x;
#pragma unroll 4
  for (long long run = static_cast<long long>(blockIdx.x) * blockDim.x + threadIdx.x; run < count / Lanes;
       run += threads) {
    reinterpret_cast<Vector<T, Lanes>*>(target)[run] = load<Lanes, false>(source + run * Lanes, true);
  }
}

/// *address = combine(*address, update), atomically. An element under four bytes is swapped within its aligned word.
template <class T, class Wide, class Combine>
__forceinline__ void combine_atomically(T* address, Wide update, Combine combine) {
  using Bits = typename Raw<sizeof(T) == 8 ? 4 : sizeof(T)>::Type;
  const auto bits_of = reinterpret_cast<unsigned long long>(address);
  const auto swap_in = [&]<class Word, class Part>(Word* word, Part) {
    const int shift = bits_of % sizeof(Word) * 8;
    const Word mask = static_cast<Word>(static_cast<Part>(~Part{})) << shift;
    for (Word seen = *word, expected = ~seen; seen != expected;) {
      expected = seen;
      Part part = seen >> shift;
      T element;
      memcpy(&element, &part, sizeof element);
      element = narrow<T>(combine(widen(element), update));
      memcpy(&part, &element, sizeof element);
      seen = atomicCAS(word, expected, (expected & ~mask) | static_cast<Word>(part) << shift);
    }
  };
  if constexpr (sizeof(T) == 8) {
    swap_in(reinterpret_cast<unsigned long long*>(address), 0ULL);
  } else {
    swap_in(reinterpret_cast<unsigned*>(bits_of / 4 * 4), Bits{});
  }
}

/// The same for a sum, by the hardware's own addition where it has one, which does not slow down under contention.
template <class T, class Wide, class Combine>
__forceinline__ void add_atomically(T* address, Wide update, Combine combine) {
  if constexpr (sizeof(T) < 4) {
    combine_atomically(address, update, combine);
  } else if constexpr (sizeof(T) == 8 && !scalar::kReal<Wide>) {
    atomicAdd(reinterpret_cast<unsigned long long*>(address), static_cast<unsigned long long>(update));
  } else {
    atomicAdd(address, update);
  }
}

}  // namespace ingot
