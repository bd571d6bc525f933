// gemm.cuh for operands of 8 bits. Two of those lie as one of 16 bits does, so only the instruction differs. It is a
// header of its own because the other kernels would take longer to compile.
#pragma once

#include "wgmma.cuh"

namespace ingot {

// clang-format off
#define INGOT_ANY_BYTES(count, width, operands, ...) \
  if constexpr (Count == 8 * count) { \
    if constexpr (kSame<T, e4m3>) INGOT_WGMMA(count, width, "k32.f32.e4m3.e4m3", "+f", operands ", 1, 1", __VA_ARGS__); \
    else if constexpr (scalar::kSigned<T>) INGOT_WGMMA(count, width, "k32.s32.s8.s8", "+r", operands, __VA_ARGS__); \
    else INGOT_WGMMA(count, width, "k32.s32.u8.s8", "+r", operands, __VA_ARGS__); \
  }
#define INGOT_BYTES_FROM_TILES(count, width) INGOT_ANY_BYTES(count, width, \
  "%2, %1, adds", "+l"(a), "=r"(unused[0]), "=r"(unused[1]), "=r"(unused[2]))
#define INGOT_BYTES_FROM_REGISTERS(count, width) INGOT_ANY_BYTES(count, width, \
  "{%2, %3, %4, %5}, %1, adds", "+r"(a[0]), "+r"(a[1]), "+r"(a[2]), "+r"(a[3]))
// clang-format on

template <class T, int Count>
  requires(sizeof(T) == 1)
__forceinline__ void multiply_tiles(SumOf<T> (&sums)[Count], unsigned long long a, unsigned long long b, int adds) {
  [[maybe_unused]] unsigned unused[3];
  INGOT_WIDTHS(INGOT_BYTES_FROM_TILES)
}

template <class T, int Count>
  requires(sizeof(T) == 1)
__forceinline__ void multiply_tiles(SumOf<T> (&sums)[Count], unsigned (&a)[4], unsigned long long b, int adds) {
  INGOT_WIDTHS(INGOT_BYTES_FROM_REGISTERS)
}

}  // namespace ingot

#include "gemm.cuh"
