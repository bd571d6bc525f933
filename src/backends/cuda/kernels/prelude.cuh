// What every kernel needs, so that none depends on a header from the user's disk.
#pragma once

#include "codes.cuh"

namespace ingot {

// 16-bit floats are only stored. Arithmetic is done on what `widen` gives.
struct half {
  unsigned short bits;
};
struct bfloat16 {
  unsigned short bits;
};
// Any byte but zero is true.
struct boolean {
  unsigned char bits;
};

template <class T>
__forceinline__ T widen(T x) {
  return x;
}
__forceinline__ bool widen(boolean x) { return x.bits != 0; }
__forceinline__ float widen(bfloat16 x) { return __uint_as_float(static_cast<unsigned>(x.bits) << 16); }
__forceinline__ float widen(half x) {
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(x.bits));
  return result;
}

template <class T, class Wide>
__forceinline__ T narrow(Wide x) {
  T result;
  if constexpr (kSame<T, half>) {
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(x));
  } else if constexpr (kSame<T, bfloat16>) {
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(result.bits) : "f"(x));
#else
    const unsigned bits = __float_as_uint(x);
    result.bits = x != x ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
#endif
  } else {
    result = T{x};
  }
  return result;
}

/// N elements that move in one access.
template <class T, int N>
struct alignas(sizeof(T) * N) Vector {
  T at[N];
};

template <int Bytes>
struct Raw;
template <>
struct Raw<1> {
  using Type = unsigned char;
};
template <>
struct Raw<2> {
  using Type = unsigned short;
};
template <>
struct Raw<4> {
  using Type = unsigned;
};
template <>
struct Raw<8> {
  using Type = uint2;
};
template <>
struct Raw<16> {
  using Type = uint4;
};

/// Zeros unless `guard` holds. Only a weight may go through the read-only cache: the compiler is free to move such a
/// load above the wait for the previous kernel.
template <int N, bool IsWeight, class T>
__forceinline__ Vector<T, N> load(const T* address, bool guard) {
  using Bits = typename Raw<sizeof(T) * N>::Type;
  const Bits* from = reinterpret_cast<const Bits*>(address);
  Bits bits{};
  if (guard) bits = IsWeight ? __ldg(from) : *from;
  Vector<T, N> result;
  memcpy(&result, &bits, sizeof result);
  return result;
}

template <class T, class... Wide>
__forceinline__ void store(T* address, Wide... values) {
  using Bits = typename Raw<sizeof(T) * sizeof...(values)>::Type;
  const Vector<T, sizeof...(values)> vector{{narrow<T>(values)...}};
  Bits bits;
  memcpy(&bits, &vector, sizeof bits);
  *reinterpret_cast<Bits*>(address) = bits;
}

/// As `from_code`, in two instructions.
template <class T, int N>
__forceinline__ float from_code_at(Vector<T, N> codes, int lane) {
  unsigned words[N / 4];
  memcpy(words, &codes, N);
  const unsigned word = words[lane / 4], picker = 1U << lane % 4 * 8;
  const int bits = scalar::kSigned<T> ? __dp4a(static_cast<int>(word), static_cast<int>(picker), 0x4B400000)
                                      : __dp4a(word, picker, 0x4B400000U);
  return __int_as_float(bits) - 0x1.8p23F;
}

/// Quantises a multiple of four elements.
template <class To, class... Steps>
__forceinline__ void store_codes(void* address, Steps... steps) {
  const float all[] = {steps...};
  Vector<unsigned, sizeof...(steps) / 4> words;
#pragma unroll
  for (int at = 0; at < sizeof...(steps); at += 4)
    words.at[at / 4] = quantize_four<To>(all[at], all[at + 1], all[at + 2], all[at + 3]);
  typename Raw<sizeof words>::Type bits;
  memcpy(&bits, &words, sizeof bits);
  *static_cast<decltype(bits)*>(address) = bits;
}

__forceinline__ void release_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// Comes before a thread's first access to the arena.
__forceinline__ void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

__forceinline__ void follow_previous_kernel() {
  release_next_kernel();
  await_previous_kernel();
}

/// How the copy engine sees a tensor; the driver writes it.
struct alignas(64) TensorMap {
  unsigned long long words[16];
};
template <int Count>
struct TensorMaps {
  TensorMap at[Count];
};

__forceinline__ float fast_exp2(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

// Functions for results that are rounded to 16 bits, which hides their error.
namespace quick {

/// 1 / (1 + 2^x)
__forceinline__ float logistic(float x) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(1 + fast_exp2(x)));
  return result;
}

__forceinline__ float sigmoid(float x) { return logistic(x * -1.44269504F); }
__forceinline__ float silu(float x) { return x * sigmoid(x); }
__forceinline__ float gelu_tanh(float x) { return x * logistic(x * fmaf(x * x, -0.10294324F, -2.30220819F)); }

// The logit of the normal distribution, fitted so that the error is at most 4e-7 + 2e-4 of the result.
__forceinline__ float gelu(float x) {
  const float square = fminf(x * x, 36);
  float slope = fmaf(square, -1.36244657e-6F, 3.90629788e-5F);
  slope = fmaf(fmaf(fmaf(slope, square, 7.71032002e-4F), square, -0.106449789F), square, -2.30106704F);
  return x * logistic(x * slope);
}

}  // namespace quick

/// Counts a negative index from the end. One that is still out of range sets the error word.
template <class Parameters>
__forceinline__ long long wrap_index(long long index, long long size, bool guard, const Parameters& parameters) {
  if (index < 0) index += size;
  if (index >= 0 && index < size) return index;
  if (guard) *parameters.error = parameters.label;
  return -1;
}

}  // namespace ingot
