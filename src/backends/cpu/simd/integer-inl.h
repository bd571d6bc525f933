// The product of 8-bit codes, one tile of registers at a time, and windows over them.
#if defined(INGOT_CPU_INTEGER_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef INGOT_CPU_INTEGER_INL
#undef INGOT_CPU_INTEGER_INL
#else
#define INGOT_CPU_INTEGER_INL
#endif

#include <array>
#include <cstring>
#include <utility>

#include "backends/cpu/simd/convert-inl.h"
#include "backends/cpu/simd/integer_kernels.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {

inline constexpr int kIntegerTileRows = 6;
inline constexpr int kIntegerTileVectors = kLanes == 16 || HWY_ARCH_ARM_A64 ? 4 : 2;
inline constexpr std::int64_t kIntegerPanelWidth = kIntegerTileVectors * kLanes;
inline constexpr std::int64_t kStepBytes = sizeof(std::int32_t);

/// Multiplies in 16 bits, which no product of two codes passes, and adds in 32.
struct Widening {
  static constexpr std::int64_t kDepth = 2;

#if HWY_TARGET == HWY_SCALAR
  static HWY_INLINE const std::int8_t* load(const std::int8_t* codes) { return codes; }
  static HWY_INLINE IntegerVector add(IntegerVector sum, IntegerVector x, const std::int8_t* weights) {
    std::int16_t pair[2];
    std::memcpy(pair, &x.raw, sizeof pair);
    return sum + hn::Set(kIntegers, pair[0] * weights[0] + pair[1] * weights[1]);
  }
#else
  using Shorts = hn::Repartition<std::int16_t, Integers>;

  static HWY_INLINE hn::Vec<Shorts> load(const std::int8_t* codes) {
    return hn::PromoteTo(Shorts(), hn::LoadU(hn::Rebind<std::int8_t, Shorts>(), codes));
  }
  static HWY_INLINE IntegerVector add(IntegerVector sum, IntegerVector x, hn::Vec<Shorts> weights) {
    IntegerVector second = hn::Zero(kIntegers);
    const IntegerVector first =
        hn::ReorderWidenMulAccumulate(kIntegers, hn::BitCast(Shorts(), x), weights, hn::Zero(kIntegers), second);
    return sum + hn::RearrangeToOddPlusEven(first, second);
  }
#endif

  template <class Code>
  static void widen(const Code* source, std::int16_t* target, std::int64_t count) {
    for_each_vector(count, [=](std::int64_t i, auto lanes) HWY_ATTR {
      Whole::store(kLanesOf<std::int16_t>,
                   hn::PromoteTo(kLanesOf<std::int16_t>, lanes.load(kLanesOf<Code>, source + i)), target + i);
    });
  }

  static void prepare(const CodeRows& rows) {
    for (std::int64_t row = 0; row < rows.rows; ++row) {
      const std::uint8_t* source = rows.source + row * rows.source_stride;
      auto* const target = reinterpret_cast<std::int16_t*>(rows.target + row * rows.target_stride);
      if (rows.is_signed) {
        widen(reinterpret_cast<const std::int8_t*>(source), target, rows.depth);
      } else {
        widen(source, target, rows.depth);
      }
    }
  }
};

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
/// In assembly, since no target of Highway's asks for VNNI and nothing more.
struct Vnni {
  static constexpr std::int64_t kDepth = 4;

  static bool is_present() {
    return HWY_TARGET == HWY_AVX3 ? __builtin_cpu_supports("avx512vnni") : __builtin_cpu_supports("avxvnni");
  }

  static HWY_INLINE IntegerVector load(const std::int8_t* codes) {
    return hn::BitCast(kIntegers, hn::LoadU(hn::Repartition<std::int8_t, Integers>(), codes));
  }
  static HWY_INLINE IntegerVector add(IntegerVector sum, IntegerVector x, IntegerVector weights) {
    auto raw = sum.raw;
#if HWY_TARGET == HWY_AVX3
    asm("vpdpbusd %2, %1, %0" : "+v"(raw) : "v"(x.raw), "v"(weights.raw));
#else
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(raw) : "x"(x.raw), "x"(weights.raw));
#endif
    return {raw};
  }

  static void prepare(const CodeRows& arguments) {
    const CodeRows rows = arguments;
    const hn::Repartition<std::uint8_t, Integers> bytes;
    constexpr std::int64_t kBytes = kLanes * kDepth;
    const auto sign = hn::Set(bytes, rows.is_signed ? 0x80 : 0);
    for (std::int64_t row = 0; row < rows.rows; ++row) {
      const std::uint8_t* source = rows.source + row * rows.source_stride;
      auto* const target = reinterpret_cast<std::uint8_t*>(rows.target + row * rows.target_stride);
      std::int64_t i = 0;
      for (; i + kBytes <= rows.depth; i += kBytes)
        Whole::store(bytes, hn::Xor(Whole::load(bytes, source + i), sign), target + i);
      if (i < rows.depth) Whole::store(bytes, hn::Xor(Part{rows.depth - i}.load(bytes, source + i), sign), target + i);
    }
  }
};
#endif

/// Gives where `ahead` has got to.
template <class Dot, int kRows, int kVectors>
const std::byte* multiply_integer_tile(const IntegerProduct& product, const std::int64_t* offsets,
                                       const std::byte* panel, std::int32_t* target, const std::byte* ahead) {
  IntegerVector sums[kRows][kVectors];
  const auto* first = reinterpret_cast<const std::int32_t*>(panel);
#pragma GCC unroll 4
  for (int v = 0; v < kVectors; ++v) {
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) sums[r][v] = hn::LoadU(kIntegers, first + v * kLanes);
  }

  const auto* right = reinterpret_cast<const std::int8_t*>(first + kVectors * kLanes);
  std::int64_t rows[kRows];
#pragma GCC unroll 6
  for (int r = 0; r < kRows; ++r) rows[r] = offsets[r];
  const std::int64_t ahead_step = product.ahead_step;
  const std::int64_t run_bytes = product.steps * kStepBytes;
  const std::byte* left = product.left;
  const std::byte* end = left + run_bytes;
  for (std::int64_t steps = product.runs * product.steps; steps > 0; --steps) {
    __builtin_prefetch(ahead, 0, 2);
    ahead += ahead_step;
    decltype(Dot::load(right)) weights[kVectors];
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) weights[v] = Dot::load(right + v * kLanes * Dot::kDepth);
    right += kVectors * kLanes * Dot::kDepth;
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
      std::int32_t word = 0;
      std::memcpy(&word, left + rows[r], sizeof word);
      const IntegerVector x = hn::Set(kIntegers, word);
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) sums[r][v] = Dot::add(sums[r][v], x, weights[v]);
    }
    left += kStepBytes;
    if (HWY_UNLIKELY(left == end)) {
      end += product.run_stride;
      left = end - run_bytes;
    }
  }

  const std::int64_t target_stride = product.sums_stride;
#pragma GCC unroll 6
  for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) hn::StoreU(sums[r][v], kIntegers, target + r * target_stride + v * kLanes);
  }
  return ahead;
}

template <class Dot, int... kIndex>
auto integer_tile_kernel(std::int64_t rows, std::int64_t vectors, std::integer_sequence<int, kIndex...> /*tiles*/) {
  static constexpr std::array kTable{
      multiply_integer_tile<Dot, kIndex / kIntegerTileVectors + 1, kIndex % kIntegerTileVectors + 1>...};
  return kTable[(rows - 1) * kIntegerTileVectors + vectors - 1];
}

template <class Dot>
const std::byte* multiply_integers(const IntegerProduct& product) {
  constexpr auto kTiles = std::make_integer_sequence<int, kIntegerTileRows * kIntegerTileVectors>();
  const std::byte* ahead = product.ahead;
  for (std::int64_t column = 0; column < product.columns; column += kIntegerPanelWidth) {
    const std::int64_t vectors = (std::min(kIntegerPanelWidth, product.columns - column) + kLanes - 1) / kLanes;
    const std::byte* const panel = product.right + column * (kStepBytes + product.runs * product.steps * Dot::kDepth);
    for (std::int64_t row = 0; row < product.rows; row += kIntegerTileRows) {
      ahead = integer_tile_kernel<Dot>(std::min<std::int64_t>(kIntegerTileRows, product.rows - row), vectors, kTiles)(
          product, product.offsets + row, panel, product.sums + row * product.sums_stride + column, ahead);
    }
  }
  return ahead;
}

template <class Dot>
Multiplier multiplier() {
  return {Dot::kDepth, kIntegerTileRows, kIntegerPanelWidth, Dot::prepare, multiply_integers<Dot>};
}

inline std::optional<Multiplier> vnni_multiplier() {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  if (Vnni::is_present()) return multiplier<Vnni>();
#endif
  return std::nullopt;
}

template <class Code, bool kIsWeighted, int kPixels>
HWY_INLINE void slide_over_pixels(const CodeRun& run, std::int64_t pixel) {
  for_each_vector(run.channels, [&](std::int64_t channel, auto lanes) HWY_ATTR {
    IntegerVector totals[kPixels];
#pragma GCC unroll 4
    for (int p = 0; p < kPixels; ++p)
      totals[p] = hn::Set(kIntegers, kIsWeighted ? 0 : std::numeric_limits<Code>::min());
    const Code* const input = reinterpret_cast<const Code*>(run.input) + pixel * run.input_step + channel;
    for (const Tap* tap = run.taps; tap != run.taps + run.tap_count; ++tap) {
#pragma GCC unroll 4
      for (int p = 0; p < kPixels; ++p) {
        const IntegerVector x = load_integers(input + tap->input + p * run.input_step, lanes);
        if constexpr (kIsWeighted) {
          totals[p] = totals[p] + x * load_integers(run.weights + tap->weight + channel, lanes);
        } else {
          totals[p] = hn::Max(totals[p], x);
        }
      }
    }
#pragma GCC unroll 4
    for (int p = 0; p < kPixels; ++p)
      hn::StoreU(totals[p], kIntegers, run.result + (pixel + p) * run.result_stride + channel);
  });
}

// `run` is a copy, so that the compiler knows that no store changes it.
template <class Code, bool kIsWeighted>
void slide_over(CodeRun run) {
  std::int64_t pixel = 0;
  for (; pixel + 4 <= run.pixels; pixel += 4) slide_over_pixels<Code, kIsWeighted, 4>(run, pixel);
  for (; pixel < run.pixels; ++pixel) slide_over_pixels<Code, kIsWeighted, 1>(run, pixel);
}

inline void slide_over_codes(const CodeRun& run) {
  if (run.weights != nullptr)
    return (run.is_signed ? slide_over<std::int8_t, true> : slide_over<std::uint8_t, true>)(run);
  (run.is_signed ? slide_over<std::int8_t, false> : slide_over<std::uint8_t, false>)(run);
}

}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
