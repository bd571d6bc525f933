#include "backends/cuda/codegen/types.h"

#include <bit>
#include <limits>

#include "base/dtype.h"
#include "base/error.h"

namespace ingot::cuda {

std::string storage_type(DType type) {
  switch (type) {
    case DType::float16:
      return "half";
    case DType::bfloat16:
      return "bfloat16";
    case DType::float32:
      return "float";
    case DType::float64:
      return "double";
    case DType::boolean:
      return "boolean";
    default:
      const std::size_t size = size_of(type);
      return fmt::format("{} {}", is_unsigned(type) || is_coded(type) ? "unsigned" : "signed",
                         size == 1   ? "char"
                         : size == 2 ? "short"
                         : size == 4 ? "int"
                                     : "long long");
  }
}

std::string operand_type(DType type) { return type == DType::float8_e4m3fn ? "e4m3" : storage_type(type); }

std::string arithmetic_type(DType type) {
  if (type == DType::boolean) return "bool";
  return is_half(type) ? "float" : storage_type(type);
}

std::string literal(DType type, double value) {
  if (type == DType::float64) return fmt::format("__longlong_as_double({:#x}ULL)", std::bit_cast<std::uint64_t>(value));
  if (is_float(type)) {
    return fmt::format("__uint_as_float({:#x}U)", std::bit_cast<std::uint32_t>(static_cast<float>(value)));
  }
  return fmt::format("static_cast<{}>({})", arithmetic_type(type), static_cast<std::int64_t>(value));
}

std::string neutral(ir::Reduction reduction, DType type) {
  if (reduction != ir::Reduction::min && reduction != ir::Reduction::max) {
    return literal(type, reduction == ir::Reduction::product ? 1 : 0);
  }
  const bool wants_largest = reduction == ir::Reduction::min;
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (is_float(type)) return literal(type, wants_largest ? kInfinity : -kInfinity);
  if (type == DType::boolean || is_unsigned(type)) return literal(type, wants_largest ? -1 : 0);
  const std::uint64_t lowest = std::uint64_t{1} << (8 * size_of(type) - 1);
  return fmt::format("static_cast<{}>({}ULL)", arithmetic_type(type), wants_largest ? lowest - 1 : lowest);
}

std::string joiner(ir::Reduction reduction, DType type) {
  const char* name = reduction == ir::Reduction::min       ? "min"
                     : reduction == ir::Reduction::max     ? "max"
                     : reduction == ir::Reduction::product ? "mul"
                                                           : "add";
  return fmt::format("scalar::{}<{}>", name, arithmetic_type(type));
}

std::string as_lambda(const std::string& function) { return "[](auto a, auto b) { return " + function + "(a, b); }"; }

}  // namespace ingot::cuda
