// Quantised values: from steps to codes of 8 bits, and back.
#pragma once

#include "scalar.h"

namespace ingot {

template <class A, class B>
inline constexpr bool kSame = false;
template <class A>
inline constexpr bool kSame<A, A> = true;

/// Only names the format, whose codes are held as bytes.
struct e4m3 {};

/// What a code is the nearest number to. The first sum rounds as `rintf` would, wherever the code does not saturate.
__forceinline__ float with_zero_point(float steps, float zero) {
  return zero == 0 ? steps : __fadd_rn(__fadd_rn(steps, 0x1.8p23F), zero - 0x1.8p23F);
}

/// As scalar::quantize and scalar::to_e4m3, for four at a time, the first in the lowest byte.
template <class To>
__forceinline__ unsigned quantize_four(float a, float b, float c, float d) {
  unsigned word;
  if constexpr (kSame<To, e4m3>) {
#if __CUDA_ARCH__ >= 890
    asm("{ .reg .b16 low, high; cvt.rn.satfinite.e4m3x2.f32 low, %2, %1; cvt.rn.satfinite.e4m3x2.f32 high, %4, %3;"
        "mov.b32 %0, {low, high}; }"
        : "=r"(word)
        : "f"(a), "f"(b), "f"(c), "f"(d));
#else
    word = scalar::to_e4m3(a) | scalar::to_e4m3(b) << 8 | scalar::to_e4m3(c) << 16 | scalar::to_e4m3(d) << 24;
#endif
  } else {
#define INGOT_PACK(type)                                                                    \
  asm("{ .reg .b32 high; cvt.pack.sat." type ".s32.b32 high, %4, %3, 0; cvt.pack.sat." type \
      ".s32.b32 %0, %2, %1, high; }"                                                        \
      : "=r"(word)                                                                          \
      : "r"(__float2int_rn(a)), "r"(__float2int_rn(b)), "r"(__float2int_rn(c)), "r"(__float2int_rn(d)))
    if constexpr (scalar::kSigned<To>) {
      INGOT_PACK("s8");
    } else {
      INGOT_PACK("u8");
    }
#undef INGOT_PACK
  }
  return word;
}

template <class To>
__forceinline__ unsigned char quantize_one(float x) {
  return quantize_four<To>(x, 0, 0, 0);
}

__forceinline__ float from_e4m3(unsigned char code) {
#if __CUDA_ARCH__ >= 890
  float number;
  asm("{ .reg .b32 pair; .reg .b16 low, high; cvt.rn.f16x2.e4m3x2 pair, %1; mov.b32 {low, high}, pair;"
      "cvt.f32.f16 %0, low; }"
      : "=f"(number)
      : "h"(static_cast<unsigned short>(code)));
  return number;
#else
  return scalar::from_e4m3(code);
#endif
}

/// For an integer of up to 8 bits. The converting instruction has an eighth of an addition's throughput.
template <int Bits, bool IsSigned>
__forceinline__ float from_code(unsigned code) {
  constexpr unsigned kOffset = IsSigned ? 1 << (Bits - 1) : 0;
  return __uint_as_float((code & ((1 << Bits) - 1)) ^ (0x4B000000 | kOffset)) - (0x1p23F + kOffset);
}

}  // namespace ingot
