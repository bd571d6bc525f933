// Vectors, and the scalar functions on them. NaN, infinities and the signs of zeros are as in ir/scalar.h.
#if defined(INGOT_CPU_MATH_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef INGOT_CPU_MATH_INL
#undef INGOT_CPU_MATH_INL
#else
#define INGOT_CPU_MATH_INL
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <iterator>
#include <limits>

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;

inline constexpr Floats kFloats;
inline constexpr std::int64_t kLanes = hn::MaxLanes(kFloats);
inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

HWY_INLINE Vector all(float value) { return hn::Set(kFloats, value); }

/// Reads and writes a whole vector.
struct Whole {
  static HWY_INLINE Vector load(const float* source) { return hn::LoadU(kFloats, source); }
  static HWY_INLINE void store(Vector x, float* target) { hn::StoreU(x, kFloats, target); }
  static HWY_INLINE Vector padded(Vector x, float /*filling*/) { return x; }

  template <class Tag>
  static HWY_INLINE hn::Vec<Tag> load(Tag tag, const hn::TFromD<Tag>* source) {
    return hn::LoadU(tag, source);
  }
  template <class Tag>
  static HWY_INLINE void store(Tag tag, hn::Vec<Tag> x, hn::TFromD<Tag>* target) {
    hn::StoreU(x, tag, target);
  }
};

/// Reads and writes the first lanes of a vector, and touches no memory past them.
struct Part {
  std::int64_t count;

  HWY_INLINE auto mask() const { return hn::FirstN(kFloats, count); }
  HWY_INLINE Vector padded(Vector x, float filling) const { return hn::IfThenElse(mask(), x, all(filling)); }
  HWY_INLINE Vector load(const float* source) const { return load(kFloats, source); }
  HWY_INLINE void store(Vector x, float* target) const { store(kFloats, x, target); }

  template <class Tag>
  HWY_INLINE hn::Vec<Tag> load(Tag tag, const hn::TFromD<Tag>* source) const {
#if HWY_MEM_OPS_MIGHT_FAULT
    hn::TFromD<Tag> lanes[hn::MaxLanes(Tag())] = {};
    std::copy_n(source, std::min(count, std::ssize(lanes)), lanes);
    return hn::LoadU(tag, lanes);
#else
    return hn::MaskedLoad(hn::FirstN(tag, count), tag, source);
#endif
  }

  template <class Tag>
  HWY_INLINE void store(Tag tag, hn::Vec<Tag> x, hn::TFromD<Tag>* target) const {
#if HWY_MEM_OPS_MIGHT_FAULT
    hn::TFromD<Tag> lanes[hn::MaxLanes(Tag())];
    hn::StoreU(x, tag, lanes);
    std::copy_n(lanes, std::min(count, std::ssize(lanes)), target);
#else
    hn::BlendedStore(x, hn::FirstN(tag, count), tag, target);
#endif
  }
};

/// Calls `body(index, lanes)` for each vector of `count` elements, with `lanes` a Whole or a Part.
template <class Body>
HWY_INLINE void for_each_vector(std::int64_t count, const Body& body) {
  std::int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) body(i, Whole{});
  if (i < count) body(i, Part{count - i});
}

/// Vectors that go through a function a step at a time. A long function's steps wait for each other, and a processor
/// does not look far enough ahead to overlap several calls.
template <std::size_t kCount>
using Several = std::array<Vector, kCount>;

template <std::size_t kCount, class Make>
HWY_INLINE Several<kCount> several(const Make& make) {
  Several<kCount> vectors;
#pragma GCC unroll 8
  for (std::size_t i = 0; i < kCount; ++i) vectors[i] = make(i);
  return vectors;
}

/// Applies `step` to the vectors of the same index.
template <class Step, std::size_t kCount, class... More>
HWY_INLINE Several<kCount> each(const Step& step, const Several<kCount>& first, const More&... more) {
  return several<kCount>([&](std::size_t i) HWY_ATTR { return step(first[i], more[i]...); });
}

/// The coefficients are in rising order.
template <std::size_t kCount, class... Rest>
HWY_INLINE Several<kCount> polynomial(const Several<kCount>& xs, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return several<kCount>([first](std::size_t) HWY_ATTR { return all(first); });
  } else {
    return each([first](Vector x, Vector inner) HWY_ATTR { return hn::MulAdd(inner, x, all(first)); }, xs,
                polynomial(xs, rest...));
  }
}

template <class... Coefficients>
HWY_INLINE Vector polynomial(Vector x, Coefficients... coefficients) {
  return polynomial(Several<1>{x}, coefficients...)[0];
}

/// sum += a * b. Where GCC is free to choose the registers of an unrolled loop, it moves the sums about and spills
/// some.
HWY_INLINE void add_product(Vector& sum, Vector a, Vector b) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2 && !HWY_COMPILER_CLANG
  asm volatile("vfmadd231ps %1, %2, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
  sum = hn::MulAdd(a, b, sum);
#endif
}

HWY_INLINE Vector neg(Vector x) { return hn::Neg(x); }
HWY_INLINE Vector abs(Vector x) { return hn::AndNot(all(-0.0F), x); }
HWY_INLINE Vector add(Vector a, Vector b) { return a + b; }
HWY_INLINE Vector sub(Vector a, Vector b) { return a - b; }
HWY_INLINE Vector mul(Vector a, Vector b) { return a * b; }
HWY_INLINE Vector div(Vector a, Vector b) { return a / b; }
HWY_INLINE Vector min(Vector a, Vector b) { return hn::IfThenElse(hn::Or(a < b, hn::IsNaN(a)), a, b); }
HWY_INLINE Vector max(Vector a, Vector b) { return hn::IfThenElse(hn::Or(a > b, hn::IsNaN(a)), a, b); }
HWY_INLINE Vector relu(Vector x) { return hn::IfThenZeroElse(x <= all(0), x); }
HWY_INLINE Vector sqrt(Vector x) { return hn::Sqrt(x); }
HWY_INLINE Vector rsqrt(Vector x) { return all(1) / hn::Sqrt(x); }

// 2^n * exp(r), with |r| at most ln(2) / 2. What would be subnormal is zero, since subnormals are slow.
HWY_INLINE Vector exp(Vector x) {
  const hn::RebindToSigned<Floats> integers;
  const Vector rounder = all(0x1.8p23F);  // Adding it leaves the nearest integer in the low bits.
  const Vector rounded = hn::MulAdd(x, all(1.44269504F), rounder);
  const Vector n = rounded - rounder;
  // ln(2) in two parts, the first so short that its product is exact.
  const Vector r = hn::NegMulAdd(n, all(1.42860682e-6F), hn::NegMulAdd(n, all(0x1.62e4p-1F), x));
  const Vector series = polynomial(r, 1.0F, 1.0F, 1.0F / 2, 1.0F / 6, 1.0F / 24, 1.0F / 120, 1.0F / 720);
  const auto bits = hn::BitCast(integers, series) + hn::ShiftLeft<23>(hn::BitCast(integers, rounded));
  const Vector result = hn::IfThenElse(x < all(88.722839F), hn::BitCast(kFloats, bits), x + all(kInfinity));
  return hn::IfThenZeroElse(x < all(-87.33654F), result);
}

// NaN stays. x86 gives the second operand where either is NaN.
HWY_INLINE Vector at_least(Vector x, float least) {
#if HWY_ARCH_X86 && HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128
  return hn::Max(all(least), x);
#else
  return hn::IfThenElse(x < all(least), all(least), x);
#endif
}

// Bounds that are put on the bits, which leaves the multipliers free. NaN may give the bound.
template <class Tag>
HWY_INLINE Vector least_bits(Tag tag, Vector x, float bound) {
  return hn::BitCast(kFloats, hn::Min(hn::BitCast(tag, x), hn::BitCast(tag, all(bound))));
}
HWY_INLINE Vector not_below(Vector x, float negative) {
  return least_bits(hn::RebindToUnsigned<Floats>(), x, negative);
}
HWY_INLINE Vector not_above(Vector x, float positive) { return least_bits(hn::RebindToSigned<Floats>(), x, positive); }

inline constexpr float kLog2E = 1.44269504F;

/// 2^(x * factor) + term, within 2e-7. With n the integer nearest to the exponent, n - kShift must be from -127, which
/// gives zero, to 127.
template <int kShift = 0, std::size_t kCount>
HWY_INLINE Several<kCount> power_of_two(const Several<kCount>& xs, float factor, float term = 0) {
  constexpr float kUnit = 1 << kShift;
  const Vector rounder = all(0x1.8p23F + 127 - kShift);
  const auto rounded = each([&](Vector x) HWY_ATTR { return hn::MulAdd(x, all(factor), rounder); }, xs);
  const auto rests =
      each([&](Vector x, Vector n) HWY_ATTR { return hn::MulAdd(x, all(factor), rounder - n); }, xs, rounded);
  const auto fits = polynomial(rests, kUnit, kUnit * 0.693147004F, kUnit * 0.240222424F, kUnit * 0.0555073358F,
                               kUnit * 0.00967151765F, kUnit * 0.00132647424F);
  const auto scaled = [term](Vector fit, Vector n) HWY_ATTR {
    const auto exponent = hn::ShiftLeft<23>(hn::BitCast(hn::RebindToSigned<Floats>(), n));
    return hn::MulAdd(fit, hn::BitCast(kFloats, exponent), all(term));
  };
  return each(scaled, fits, rounded);
}

template <std::size_t kCount>
HWY_INLINE Several<kCount> exp_of_negative(const Several<kCount>& xs) {
  return power_of_two(each([](Vector x) HWY_ATTR { return at_least(x, -88); }, xs), kLog2E);
}

/// numerator / (1 + exp(-x)), which is a number where only x is NaN.
template <std::size_t kCount>
HWY_INLINE Several<kCount> logistic(const Several<kCount>& numerators, const Several<kCount>& xs) {
  const auto bounded = each([](Vector x) HWY_ATTR { return not_above(not_below(x, -88.75F), 80); }, xs);
  return each(div, numerators, power_of_two<1>(bounded, -kLog2E, 1));
}

// For x >= 0, within 1.5e-7: Abramowitz and Stegun, 7.1.26.
HWY_INLINE Vector erfc(Vector x) {
  const Vector t = all(1) / hn::MulAdd(x, all(0.3275911F), all(1));
  return t * polynomial(t, 0.254829592F, -0.284496736F, 1.421413741F, -1.453152027F, 1.061405429F) * exp(neg(x * x));
}

// Near zero the closed forms of erf and tanh cancel, so their Taylor series take over.
HWY_INLINE Vector erf(Vector x) {
  const Vector series = polynomial(x * x, 1.0F, -1.0F / 3, 1.0F / 10, -1.0F / 42, 1.0F / 216, -1.0F / 1320);
  return hn::IfThenElse(abs(x) < all(0.5F), x * all(1.12837917F) * series, hn::CopySign(all(1) - erfc(abs(x)), x));
}

HWY_INLINE Vector tanh(Vector x) {
  const Vector series = polynomial(x * x, 1.0F, -1.0F / 3, 2.0F / 15, -17.0F / 315, 62.0F / 2835);
  const Vector closed = all(1) - all(2) / (exp(abs(x + x)) + all(1));
  return hn::IfThenElse(abs(x) < all(0.25F), x * series, hn::CopySign(closed, x));
}

template <std::size_t kCount>
HWY_INLINE Several<kCount> sigmoid(const Several<kCount>& xs) {
  return logistic(each([](Vector x) HWY_ATTR { return hn::IfThenElse(hn::IsNaN(x), x, all(1)); }, xs), xs);
}

HWY_INLINE Vector sigmoid(Vector x) { return sigmoid(Several<1>{x})[0]; }

template <std::size_t kCount>
HWY_INLINE Several<kCount> silu(const Several<kCount>& xs) {
  return logistic(xs, xs);
}

// The polynomial is a minimax fit to log2 of the normal distribution's tail, which it gives within 5e-8. It only falls.
template <std::size_t kCount>
HWY_INLINE Several<kCount> gelu(const Several<kCount>& xs) {
  const auto exponents = polynomial(each(abs, xs), -1.0F, -1.15110934F, -0.459162027F, -0.0526604354F, 0.00732652424F,
                                    -0.000352239585F, -9.32777621e-5F, 1.93823071e-5F, -1.15381442e-6F);
  const auto tails = power_of_two(each([](Vector e) HWY_ATTR { return not_below(e, -127); }, exponents), 1);
  return each([](Vector x, Vector tail) HWY_ATTR { return x * hn::IfNegativeThenElse(x, tail, all(1) - tail); }, xs,
              tails);
}

// (1 + tanh(u)) / 2 is sigmoid(2 * u).
template <std::size_t kCount>
HWY_INLINE Several<kCount> gelu_tanh(const Several<kCount>& xs) {
  constexpr float kScale = 2 * 0.79788456F;
  return logistic(xs, each([](Vector x) HWY_ATTR { return x * polynomial(x * x, kScale, kScale * 0.044715F); }, xs));
}

}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
