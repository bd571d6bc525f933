// The scalar functions of Map: one definition each, for the host and, through NVRTC, for the GPU.
//
// T is the type that arithmetic is done in: float for the 16-bit floats, else the operands' own type. Integers wrap,
// and their division by zero gives zero. This file must compile with no header on the GPU.
#pragma once

#ifndef __CUDACC_RTC__
#include <math.h>  // NOLINT(modernize-deprecated-headers): the float overloads must be in the global namespace
#endif

// X(name, operands, signature). Signatures:
//   real: floats to the same type     number: floats or integers to the same type     bits: integers or booleans
//   test: any type to boolean         special: see ir/ops.h
// clang-format off
#define INGOT_SCALAR_FUNCTIONS(X) \
  X(identity, 1, special) X(cast, 1, special) X(select, 3, special) X(neg, 1, number) \
  X(abs, 1, number) X(sign, 1, number) X(add, 2, number) X(sub, 2, number) \
  X(mul, 2, number) X(div, 2, number) X(mod, 2, number) X(fmod, 2, number) \
  X(pow, 2, number) X(min, 2, number) X(max, 2, number) X(floor, 1, real) \
  X(ceil, 1, real) X(round, 1, real) X(sqrt, 1, real) X(rsqrt, 1, real) \
  X(exp, 1, real) X(expm1, 1, real) X(log, 1, real) X(log1p, 1, real) \
  X(erf, 1, real) X(sin, 1, real) X(cos, 1, real) X(tan, 1, real) \
  X(asin, 1, real) X(acos, 1, real) X(atan, 1, real) X(sinh, 1, real) \
  X(cosh, 1, real) X(tanh, 1, real) X(asinh, 1, real) X(acosh, 1, real) \
  X(atanh, 1, real) X(sigmoid, 1, real) X(silu, 1, real) X(gelu, 1, real) \
  X(gelu_tanh, 1, real) X(bit_not, 1, bits) X(bit_and, 2, bits) X(bit_or, 2, bits) \
  X(bit_xor, 2, bits) X(shift_left, 2, bits) X(shift_right, 2, bits) X(equal, 2, test) \
  X(less, 2, test) X(less_equal, 2, test) X(is_nan, 1, test) X(quantize, 2, special)
// clang-format on

namespace ingot::scalar {

template <class T>
inline constexpr bool kReal = static_cast<T>(0.5) != static_cast<T>(0) && static_cast<T>(0.5) != static_cast<T>(1);
template <class T>
inline constexpr bool kSigned = static_cast<T>(-1) < static_cast<T>(0);
template <class T>
inline constexpr bool kBoolean = static_cast<T>(2) == static_cast<T>(1);

// Signed overflow is undefined, so integer arithmetic goes through this.
using Wrapping = unsigned long long;

template <class T>
T identity(T x) {
  return x;
}
template <class T>
T select(bool condition, T a, T b) {
  return condition ? a : b;
}

/// A float becomes an integer by dropping its fraction. NaN gives 0, and what is past 64 bits saturates there.
template <class To, class From>
To cast(From x) {
  if constexpr (kReal<From> && !kReal<To> && !kBoolean<To>) {
    constexpr auto kLimit = static_cast<From>(9223372036854775808.0);
    if (!(x == x)) return 0;
    if (x >= kLimit)
      return static_cast<To>(kSigned<To> ? ~0ULL >> 1 : x >= 2 * kLimit ? ~0ULL : static_cast<Wrapping>(x));
    return static_cast<To>(static_cast<long long>(x < -kLimit ? -kLimit : x));
  } else {
    return static_cast<To>(x);
  }
}

template <class T>
T add(T a, T b) {
  if constexpr (kReal<T>)
    return a + b;
  else
    return static_cast<T>(static_cast<Wrapping>(a) + static_cast<Wrapping>(b));
}
template <class T>
T sub(T a, T b) {
  if constexpr (kReal<T>)
    return a - b;
  else
    return static_cast<T>(static_cast<Wrapping>(a) - static_cast<Wrapping>(b));
}
template <class T>
T mul(T a, T b) {
  if constexpr (kReal<T>)
    return a * b;
  else
    return static_cast<T>(static_cast<Wrapping>(a) * static_cast<Wrapping>(b));
}
template <class T>
T neg(T x) {
  if constexpr (kReal<T>)
    return -x;
  else
    return sub<T>(0, x);
}
template <class T>
T abs(T x) {
  if constexpr (kReal<T>)
    return ::fabs(x);
  else if constexpr (kSigned<T>)
    return x < 0 ? neg(x) : x;
  else
    return x;
}
template <class T>
T sign(T x) {
  return x > 0 ? static_cast<T>(1) : x == 0 || x != x ? x : static_cast<T>(-1);
}

/// Integers round toward zero.
template <class T>
T div(T a, T b) {
  if constexpr (kReal<T>)
    return a / b;
  else
    return b == 0 ? static_cast<T>(0) : kSigned<T> && b == static_cast<T>(-1) ? neg(a) : static_cast<T>(a / b);
}
/// With the sign of `a`.
template <class T>
T fmod(T a, T b) {
  if constexpr (kReal<T>)
    return ::fmod(a, b);
  else
    return b == 0 || (kSigned<T> && b == static_cast<T>(-1)) ? static_cast<T>(0) : static_cast<T>(a % b);
}
/// With the sign of `b`.
template <class T>
T mod(T a, T b) {
  const T rest = fmod(a, b);
  if constexpr (kSigned<T>)
    return rest != 0 && (rest < 0) != (b < 0) ? add(rest, b) : rest;
  else
    return rest;
}
template <class T>
T pow(T base, T exponent) {
  if constexpr (kReal<T>) {
    return ::pow(base, exponent);
  } else {
    if constexpr (kSigned<T>) {
      if (exponent < 0 && base != 1 && base != -1) return 0;
    }
    T result = 1;
    // NOLINTNEXTLINE(bugprone-signed-char-misuse): it is a number
    for (auto bits = static_cast<Wrapping>(exponent); bits != 0; bits >>= 1, base = mul(base, base)) {
      if ((bits & 1) != 0) result = mul(result, base);
    }
    return result;
  }
}
// NaN wins in both.
template <class T>
T min(T a, T b) {
  return a < b || a != a ? a : b;
}
template <class T>
T max(T a, T b) {
  return a > b || a != a ? a : b;
}

template <class T>
T floor(T x) {
  return ::floor(x);
}
template <class T>
T ceil(T x) {
  return ::ceil(x);
}
template <class T>
T round(T x) {
  return ::rint(x);
}
template <class T>
T sqrt(T x) {
  return ::sqrt(x);
}
template <class T>
T rsqrt(T x) {
  return 1 / ::sqrt(x);
}
template <class T>
T exp(T x) {
  return ::exp(x);
}
template <class T>
T expm1(T x) {
  return ::expm1(x);
}
template <class T>
T log(T x) {
  return ::log(x);
}
template <class T>
T log1p(T x) {
  return ::log1p(x);
}
template <class T>
T erf(T x) {
  return ::erf(x);
}
template <class T>
T sin(T x) {
  return ::sin(x);
}
template <class T>
T cos(T x) {
  return ::cos(x);
}
template <class T>
T tan(T x) {
  return ::tan(x);
}
template <class T>
T asin(T x) {
  return ::asin(x);
}
template <class T>
T acos(T x) {
  return ::acos(x);
}
template <class T>
T atan(T x) {
  return ::atan(x);
}
template <class T>
T sinh(T x) {
  return ::sinh(x);
}
template <class T>
T cosh(T x) {
  return ::cosh(x);
}
template <class T>
T tanh(T x) {
  return ::tanh(x);
}
template <class T>
T asinh(T x) {
  return ::asinh(x);
}
template <class T>
T acosh(T x) {
  return ::acosh(x);
}
template <class T>
T atanh(T x) {
  return ::atanh(x);
}
template <class T>
T sigmoid(T x) {
  return 1 / (1 + ::exp(-x));
}
template <class T>
T silu(T x) {
  return x * sigmoid(x);
}
template <class T>
T gelu(T x) {
  return x / 2 * (1 + ::erf(x * static_cast<T>(0.70710678118654752440)));
}
template <class T>
T gelu_tanh(T x) {
  return x / 2 * (1 + ::tanh(static_cast<T>(0.79788456080286535588) * (x + static_cast<T>(0.044715) * x * x * x)));
}

template <class T>
T bit_not(T x) {
  if constexpr (kBoolean<T>)
    return !x;
  else
    return static_cast<T>(~x);
}
template <class T>
T bit_and(T a, T b) {
  return static_cast<T>(a & b);
}
template <class T>
T bit_or(T a, T b) {
  return static_cast<T>(a | b);
}
template <class T>
T bit_xor(T a, T b) {
  return static_cast<T>(a ^ b);
}
template <class T>
T shift_left(T x, T by) {
  return static_cast<T>(static_cast<Wrapping>(by) < 8 * sizeof(T) ? static_cast<Wrapping>(x) << by : 0);
}
template <class T>
T shift_right(T x, T by) {
  if (static_cast<Wrapping>(by) < 8 * sizeof(T)) return static_cast<T>(x >> by);
  if constexpr (kSigned<T>)
    return static_cast<T>(x < 0 ? -1 : 0);
  else
    return 0;
}

template <class T>
bool equal(T a, T b) {
  return a == b;
}
template <class T>
bool less(T a, T b) {
  return a < b;
}
template <class T>
bool less_equal(T a, T b) {
  return a <= b;
}
template <class T>
bool is_nan(T x) {
  return x != x;
}

/// To an integer of 8 bits, rounding to the nearest even before `zero` is added, and saturating. NaN gives 0.
template <class To>
To quantize(float steps, float zero) {
  constexpr float kLeast = kSigned<To> ? -128 : 0;
  const float sum = ::rintf(steps) + zero;
  return sum != sum ? static_cast<To>(0) : static_cast<To>(::fminf(::fmaxf(sum, kLeast), kLeast + 255));
}

/// The code of the nearest float8_e4m3fn, saturating.
inline unsigned char to_e4m3(float x) {
  if (x != x) return 0x7F;
  const float size = ::fminf(::fabsf(x), 448);
  int exponent = 0;
  ::frexpf(::fmaxf(size, 0x1p-6F), &exponent);
  const int code = 8 * (exponent + 5) + static_cast<int>(::rintf(::ldexpf(size, 4 - exponent)));
  return static_cast<unsigned char>(::copysignf(1, x) < 0 ? code | 0x80 : code);
}

inline float from_e4m3(unsigned char code) {
  const int exponent = code >> 3 & 15;
  const int steps = (code & 7) + (exponent == 0 ? 0 : 8);
  const float size = ::ldexpf(static_cast<float>(steps), max(exponent, 1) - 10);
  return (code & 0x7F) == 0x7F ? ::nanf("") : (code & 0x80) != 0 ? -size : size;
}

/// Never fused with a sum, so that every device decides a tie the same way.
inline float rounded_product(float a, float b) {
#ifdef __CUDACC_RTC__
  return __fmul_rn(a, b);
#else
  const volatile float product = a * b;
  return product;
#endif
}

/// The intersection over the union of two boxes, each (low, low, high, high); 0 if they do not meet.
inline float overlap(const float* a, const float* b) {
  const float height = min(a[2], b[2]) - max(a[0], b[0]);
  const float width = min(a[3], b[3]) - max(a[1], b[1]);
  if (!(height > 0 && width > 0)) return 0;
  const float shared = rounded_product(height, width);
  return shared / (rounded_product(a[2] - a[0], a[3] - a[1]) + rounded_product(b[2] - b[0], b[3] - b[1]) - shared);
}

}  // namespace ingot::scalar
