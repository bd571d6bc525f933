// The warp-level matrix and copy instructions of sm_80 and later.
#pragma once

#include "prelude.cuh"

namespace ingot {

__forceinline__ unsigned shared_address(const void* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

/// Starts a copy of 16 bytes to shared memory, or of zeros unless `guard` holds.
__forceinline__ void copy_async(unsigned target, const void* source, bool guard) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(source), "r"(guard ? 16 : 0)
               : "memory");
}

__forceinline__ void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

/// Four 8x8 matrices of 16-bit elements. Lanes 8i to 8i + 7 give the addresses of the rows of matrix i.
__forceinline__ void load_matrices(unsigned (&to)[4], unsigned row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(row)
               : "memory");
}

__forceinline__ void load_matrices_transposed(unsigned (&to)[4], unsigned row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(row)
               : "memory");
}

template <class T>
struct Summed {
  using Type = float;
};
template <>
struct Summed<signed char> {
  using Type = int;
};
template <>
struct Summed<unsigned char> : Summed<signed char> {};

/// What the products of a type are added up in.
template <class T>
using SumOf = typename Summed<T>::Type;

/// sum[16x8] += a[16x16] b[16x8]. Lane l holds columns 2(l % 4) and the next of rows l / 4 and l / 4 + 8 of the sum.
/// Bytes are twice as deep, and if they are integers, those of `b` are signed.
template <class T>
__forceinline__ void multiply_add(SumOf<T>* sum, const unsigned (&a)[4], unsigned b0, unsigned b1) {
#define INGOT_MMA(form, kind)                                                                          \
  asm("mma.sync.aligned.m16n8" form " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : kind(sum[0]), kind(sum[1]), kind(sum[2]), kind(sum[3])                                         \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (kSame<T, half>) {
    INGOT_MMA("k16.row.col.f32.f16.f16.f32", "+f");
  } else if constexpr (kSame<T, bfloat16>) {
    INGOT_MMA("k16.row.col.f32.bf16.bf16.f32", "+f");
  } else if constexpr (kSame<T, e4m3>) {
    INGOT_MMA("k32.row.col.f32.e4m3.e4m3.f32", "+f");
  } else if constexpr (scalar::kSigned<T>) {
    INGOT_MMA("k32.row.col.s32.s8.s8.s32", "+r");
  } else {
    INGOT_MMA("k32.row.col.s32.u8.s8.s32", "+r");
  }
#undef INGOT_MMA
}

template <class T>
__forceinline__ unsigned pack_pair(float low, float high) {
  unsigned pair;
  if constexpr (kSame<T, half>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

template <class T>
__forceinline__ uint4 pack_eight(float a, float b, float c, float d, float e, float f, float g, float h) {
  return {pack_pair<T>(a, b), pack_pair<T>(c, d), pack_pair<T>(e, f), pack_pair<T>(g, h)};
}

template <class... Codes>
__forceinline__ uint4 pack_sixteen(Codes... codes) {
  const Vector<unsigned char, 16> bytes{{static_cast<unsigned char>(codes)...}};
  uint4 words;
  memcpy(&words, &bytes, sizeof words);
  return words;
}

}  // namespace ingot
