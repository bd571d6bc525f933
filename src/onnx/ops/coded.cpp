#include "onnx/ops/coded.h"

#include <cmath>
#include <numbers>

#include "base/coded.h"

namespace ingot::onnx {
namespace {

Value from_byte(Value byte, DType type) { return cast(cast(byte, DType::uint8), type); }
Value is_nan(Value x) { return map(Fn::is_nan, {x}); }
Value low_bits(Value x, int count) { return map(Fn::bit_and, {x, std::ldexp(1, count) - 1}); }
/// Negative zero too.
Value is_negative(Value x) { return map(Fn::bit_or, {less(x, 0), less(1 / x, 0)}); }

/// 2^(least + index), for indices up to `most - least`.
Value power_of_two(Value index, int least, int most, DType type) {
  std::vector<double> powers;
  for (int exponent = least; exponent <= most; ++exponent) powers.push_back(std::ldexp(1, exponent));
  return gather(constant(index.graph(), tensor_of_floats(type, {std::ssize(powers)}, powers)), {index}, 0);
}

/// floor(log2(size)) - least as an int32 from 0 to `most - least`. Very near a power of two it may be off by one.
Value rough_binade(Value size, int least, int most) {
  const Value binade = clamp(floor(log(size) * std::numbers::log2e), least, most) - least;
  return cast(select(is_nan(size), 0, binade), DType::int32);
}

/// The exact binade, and `size` as a multiple of its power of two.
std::pair<Value, Value> split_exponent(Value size, int least, int most) {
  const auto ratio = [&](Value binade) { return size / power_of_two(binade, least, most, size.element()); };
  const Value rough = rough_binade(size, least, most);
  const Value correction = cast(less_equal(2, ratio(rough)), DType::int32) - cast(less(ratio(rough), 1), DType::int32);
  const Value binade = clamp(rough + correction, 0, most - least);
  return {binade, ratio(binade)};
}

// An integer wraps. For a float out of range, which ONNX leaves undefined, its reference gives 0.
Value encoded_integer(Value x, DType type) {
  if (is_float(x.element())) {
    const auto [least, most] = coded_range(type);
    x = select(both(less(least - 1, x), less(x, most + 1)), x, 0);
  }
  return low_bits(cast(x, DType::int32), bits_of(type));
}

Value encoded_scale(Value x, const CodedFloat& format, const Node& node) {
  const Value size = abs(cast(x, DType::float64));
  auto [code, ratio] = split_exponent(size, -format.bias, format.bias);
  const std::string_view mode = node.choice("round_mode", {"up", "down", "nearest"});
  if (mode != "down") code = code + cast(mode == "up" ? less(1, ratio) : less_equal(1.5, ratio), DType::int32);
  const double nan = format.largest + 1;
  if (node.flag("saturate", true)) return select(is_nan(size), nan, min(code, format.largest));
  const double most = std::ldexp(1, format.bias);
  return select(both(less_equal(1 / most, size), less_equal(size, most)), code, nan);
}

// Codes count steps, binade by binade. A size whose binade is mistaken rounds to the same power of two either way.
Value encoded_float(Value given, DType type, const CodedFloat& format, const Node& node) {
  const Value x = given.element() == DType::float64 ? given : cast(given, DType::float32);
  const int mantissa = format.mantissa_bits;
  const int least = 1 - format.bias;
  const int most = (format.largest >> mantissa) - format.bias;
  const double sign = 1 << (bits_of(type) - 1);
  const bool has_one_zero = format.nan == sign;

  const Value size = abs(x);
  const Value binade = rough_binade(size, least, most);
  const Value steps = round(size / power_of_two(binade, least - mantissa, most - mantissa, x.element()));
  const bool saturates = format.nan < 0 || node.flag("saturate", true);
  Value code = binade * (1 << mantissa) + cast(min(steps, sign), DType::int32);
  code = min(code, format.largest + (saturates ? 0 : 1));
  if (has_one_zero && node.opset() < 24) code = select(equal(size, kInfinity), sign, code);
  const Value negative = has_one_zero ? both(less(x, 0), less(0, code)) : is_negative(x);
  code = select(negative, map(Fn::bit_or, {code, sign}), code);
  return select(is_nan(x), format.nan < 0 ? sign : format.nan, code);
}

/// An IEEE format of 16 bits or more.
struct WideFloat {
  explicit WideFloat(DType type)
      : mantissa(type == DType::float64   ? 52
                 : type == DType::float32 ? 23
                 : type == DType::float16 ? 10
                                          : 7),
        exponent(bits_of(type) - 1 - mantissa),
        bias((1 << (exponent - 1)) - 1) {}

  int mantissa;
  int exponent;
  int bias;
};

Value bits_of_float(Value given) {
  const WideFloat format(given.element());
  const Value x = cast(given, DType::float64);
  const auto [binade, ratio] = split_exponent(abs(x), 1 - format.bias, format.bias);
  // Infinity is where the last binade ends, and a quiet NaN is half a binade further.
  const Value steps = select(is_nan(x), 2.5, min(ratio, 2)) * std::ldexp(1, format.mantissa);
  const Value first = cast(select(is_nan(x), 2 * format.bias - 1, binade), DType::uint64);
  const Value sign = map(Fn::shift_left, {cast(is_negative(x), DType::uint64), static_cast<double>(format.exponent)});
  return map(Fn::shift_left, {sign + first, static_cast<double>(format.mantissa)}) + cast(steps, DType::uint64);
}

Value float_of_bits(Value bits, DType type) {
  const WideFloat format(type);
  const Value high = cast(map(Fn::shift_right, {bits, static_cast<double>(format.mantissa)}), DType::int32);
  const Value exponent = low_bits(high, format.exponent);
  const Value fraction = cast(low_bits(bits, format.mantissa), DType::float64) * std::ldexp(1, -format.mantissa);
  const Value power =
      power_of_two(clamp(exponent - 1, 0, 2 * format.bias - 1), 1 - format.bias, format.bias, DType::float64);
  const Value finite = select(equal(exponent, 0), fraction, fraction + 1) * power;
  const Value special = select(equal(fraction, 0), scalar(bits.graph(), DType::float64, kInfinity), std::nan(""));
  const Value size = select(less(2 * format.bias, exponent), special, finite);
  return cast(select(equal(low_bits(high, format.exponent + 1), exponent), size, -size), type);
}

}  // namespace

Value encoded(Value x, DType type, const Node& node) {
  x = decoded(x);
  if (!is_coded(type)) return cast(x, type);
  const std::optional<CodedFloat> format = coded_float(type);
  if (!format) return from_byte(encoded_integer(x, type), type);
  return from_byte(
      type == DType::float8_e8m0fnu ? encoded_scale(x, *format, node) : encoded_float(x, type, *format, node), type);
}

Value reinterpreted(Value x, DType type) {
  const DType from = x.element();
  if (bits_of(from) != bits_of(type)) invalid("{} and {} differ in width", name_of(from), name_of(type));
  if (from == type) return x;
  if (size_of(type) == 1) return from_byte(x, type);
  if (is_float(from)) x = bits_of_float(x);
  return is_float(type) ? float_of_bits(cast(x, DType::uint64), type) : cast(x, type);
}

}  // namespace ingot::onnx
