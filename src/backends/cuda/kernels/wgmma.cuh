// Hopper's warp-group matrix instructions. Four warps multiply 64 rows; each holds 16 rows of the sums, laid out as for
// mma.cuh's `multiply_add`, 8 columns after 8.
#pragma once

#include "mma.cuh"

namespace ingot {

/// A tile in shared memory as the copy engine leaves it: rows of 64 or 128 bytes, whose 16-byte chunks are swizzled.
template <int RowBytes>
struct Tile {
  static_assert(RowBytes == 64 || RowBytes == 128);

  /// `panel_bytes` is the distance to the next columns of a transposed operand that is wider than a row.
  __forceinline__ explicit Tile(unsigned address, int panel_bytes = 16)
      : low((address & 0x3FFFF) >> 4 | panel_bytes >> 4 << 16) {}

  __forceinline__ unsigned long long at(int row, int byte) const {
    constexpr unsigned long long kHigh = RowBytes / 2 | (RowBytes == 128 ? 1U : 2U) << 30;
    return kHigh << 32 | (low + (row * RowBytes + byte) / 16);
  }

  unsigned low;
};

/// Comes before products whose registers were touched since the last ones.
__forceinline__ void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__forceinline__ void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

/// Waits until at most `Pending` of the committed batches still run.
template <int Pending>
__forceinline__ void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

/// Keeps the compiler from moving a use of these registers across this point.
template <int Count>
__forceinline__ void pin(float (&registers)[Count]) {
#pragma unroll
  for (float& each : registers) asm volatile("" : "+f"(each)::"memory");
}
template <int Count>
__forceinline__ void pin(int (&registers)[Count]) {
#pragma unroll
  for (int& each : registers) asm volatile("" : "+r"(each)::"memory");
}

// An instruction names each of its registers, so there is a list for every width. Operands 0 to 5 are not sums.
// clang-format off
#define INGOT_EIGHT(c, i) c(sums[i]), c(sums[i + 1]), c(sums[i + 2]), c(sums[i + 3]), \
  c(sums[i + 4]), c(sums[i + 5]), c(sums[i + 6]), c(sums[i + 7])
#define INGOT_NAMES_1 "%6, %7, %8, %9, %10, %11, %12, %13"
#define INGOT_NAMES_2 INGOT_NAMES_1 ", %14, %15, %16, %17, %18, %19, %20, %21"
#define INGOT_NAMES_3 INGOT_NAMES_2 ", %22, %23, %24, %25, %26, %27, %28, %29"
#define INGOT_NAMES_4 INGOT_NAMES_3 ", %30, %31, %32, %33, %34, %35, %36, %37"
#define INGOT_NAMES_5 INGOT_NAMES_4 ", %38, %39, %40, %41, %42, %43, %44, %45"
#define INGOT_NAMES_6 INGOT_NAMES_5 ", %46, %47, %48, %49, %50, %51, %52, %53"
#define INGOT_NAMES_7 INGOT_NAMES_6 ", %54, %55, %56, %57, %58, %59, %60, %61"
#define INGOT_NAMES_8 INGOT_NAMES_7 ", %62, %63, %64, %65, %66, %67, %68, %69"
#define INGOT_NAMES_9 INGOT_NAMES_8 ", %70, %71, %72, %73, %74, %75, %76, %77"
#define INGOT_NAMES_10 INGOT_NAMES_9 ", %78, %79, %80, %81, %82, %83, %84, %85"
#define INGOT_NAMES_11 INGOT_NAMES_10 ", %86, %87, %88, %89, %90, %91, %92, %93"
#define INGOT_NAMES_12 INGOT_NAMES_11 ", %94, %95, %96, %97, %98, %99, %100, %101"
#define INGOT_NAMES_13 INGOT_NAMES_12 ", %102, %103, %104, %105, %106, %107, %108, %109"
#define INGOT_NAMES_14 INGOT_NAMES_13 ", %110, %111, %112, %113, %114, %115, %116, %117"
#define INGOT_NAMES_15 INGOT_NAMES_14 ", %118, %119, %120, %121, %122, %123, %124, %125"
#define INGOT_NAMES_16 INGOT_NAMES_15 ", %126, %127, %128, %129, %130, %131, %132, %133"
#define INGOT_SUMS_1(c) INGOT_EIGHT(c, 0)
#define INGOT_SUMS_2(c) INGOT_SUMS_1(c), INGOT_EIGHT(c, 8)
#define INGOT_SUMS_3(c) INGOT_SUMS_2(c), INGOT_EIGHT(c, 16)
#define INGOT_SUMS_4(c) INGOT_SUMS_3(c), INGOT_EIGHT(c, 24)
#define INGOT_SUMS_5(c) INGOT_SUMS_4(c), INGOT_EIGHT(c, 32)
#define INGOT_SUMS_6(c) INGOT_SUMS_5(c), INGOT_EIGHT(c, 40)
#define INGOT_SUMS_7(c) INGOT_SUMS_6(c), INGOT_EIGHT(c, 48)
#define INGOT_SUMS_8(c) INGOT_SUMS_7(c), INGOT_EIGHT(c, 56)
#define INGOT_SUMS_9(c) INGOT_SUMS_8(c), INGOT_EIGHT(c, 64)
#define INGOT_SUMS_10(c) INGOT_SUMS_9(c), INGOT_EIGHT(c, 72)
#define INGOT_SUMS_11(c) INGOT_SUMS_10(c), INGOT_EIGHT(c, 80)
#define INGOT_SUMS_12(c) INGOT_SUMS_11(c), INGOT_EIGHT(c, 88)
#define INGOT_SUMS_13(c) INGOT_SUMS_12(c), INGOT_EIGHT(c, 96)
#define INGOT_SUMS_14(c) INGOT_SUMS_13(c), INGOT_EIGHT(c, 104)
#define INGOT_SUMS_15(c) INGOT_SUMS_14(c), INGOT_EIGHT(c, 112)
#define INGOT_SUMS_16(c) INGOT_SUMS_15(c), INGOT_EIGHT(c, 120)
#define INGOT_WIDTHS(X) \
  X(1, 16) X(2, 32) X(3, 48) X(4, 64) X(5, 80) X(6, 96) X(7, 112) X(8, 128) \
  X(9, 144) X(10, 160) X(11, 176) X(12, 192) X(13, 208) X(14, 224) X(15, 240) X(16, 256)
#define INGOT_WGMMA(count, width, form, kind, operands, ...) \
  asm volatile("{ .reg .pred adds; setp.ne.b32 adds, %0, 0; wgmma.mma_async.sync.aligned.m64n" #width form \
               " {" INGOT_NAMES_##count "}, " operands "; }" \
               : "+r"(adds), "+l"(b), __VA_ARGS__, INGOT_SUMS_##count(kind))
#define INGOT_EITHER_TYPE(count, width, ...) \
  if constexpr (Count == 8 * count) { \
    if constexpr (kSame<T, half>) INGOT_WGMMA(count, width, "k16.f32.f16.f16", "+f", __VA_ARGS__); \
    else INGOT_WGMMA(count, width, "k16.f32.bf16.bf16", "+f", __VA_ARGS__); \
  }
#define INGOT_FROM_TILES(count, width) INGOT_EITHER_TYPE(count, width, \
  "%2, %1, adds, 1, 1, 0, 0", "+l"(a), "=r"(unused[0]), "=r"(unused[1]), "=r"(unused[2]))
#define INGOT_FROM_REGISTERS(count, width) INGOT_EITHER_TYPE(count, width, \
  "{%2, %3, %4, %5}, %1, adds, 1, 1, 1", "+r"(a[0]), "+r"(a[1]), "+r"(a[2]), "+r"(a[3]))
#define INGOT_FROM_REGISTERS_AND_ROWS(count, width) INGOT_EITHER_TYPE(count, width, \
  "{%2, %3, %4, %5}, %1, adds, 1, 1, 0", "+r"(a[0]), "+r"(a[1]), "+r"(a[2]), "+r"(a[3]))
// clang-format on

/// Starts sums[64 x n] = a[64 x 16] b[n x 16]^T, on top of what they hold if `adds`.
template <class T, int Count>
  requires(sizeof(T) == 2)
__forceinline__ void multiply_tiles(float (&sums)[Count], unsigned long long a, unsigned long long b, int adds) {
  [[maybe_unused]] unsigned unused[3];
  INGOT_WIDTHS(INGOT_FROM_TILES)
}

/// The same with `a` in registers, which must stay as they are until the product has been awaited.
template <class T, int Count>
  requires(sizeof(T) == 2)
__forceinline__ void multiply_tiles(float (&sums)[Count], unsigned (&a)[4], unsigned long long b, int adds) {
  INGOT_WIDTHS(INGOT_FROM_REGISTERS_AND_ROWS)
}

/// Starts sums[64 x n] += a[64 x 16] b[16 x n]. `a` must stay as it is until the product has been awaited.
template <class T, int Count>
__forceinline__ void multiply_registers(float (&sums)[Count], unsigned (&a)[4], unsigned long long b) {
  int adds = 1;
  INGOT_WIDTHS(INGOT_FROM_REGISTERS)
}

}  // namespace ingot
