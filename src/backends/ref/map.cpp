// Map, a block at a time: operands are widened to one of four types, so each function needs only a few loops.
#include <algorithm>
#include <array>

#include "backends/ref/ops.h"
#include "base/elements.h"
#include "base/error.h"
#include "base/parallel.h"

namespace ingot::ref {
namespace {

using ir::Fn;
using ir::Signature;

constexpr std::int64_t kBlock = 512;

template <class T>
using Block = std::array<T, kBlock>;

/// Computes whole blocks, since every scalar function is defined for whatever lies past the last element.
template <class T>
using Loop = void (*)(const std::array<Block<T>, 3>& operands, Block<T>& result);

template <class T, int kOperands, auto kFunction>
void loop(const std::array<Block<T>, 3>& operands, Block<T>& result) {
  const auto& [a, b, c] = operands;
  for (std::int64_t index = 0; index < kBlock; ++index) {
    if constexpr (kOperands == 1) result[index] = kFunction(a[index]);
    if constexpr (kOperands == 2) result[index] = kFunction(a[index], b[index]);
    if constexpr (kOperands == 3) result[index] = kFunction(a[index] != 0, b[index], c[index]);
  }
}

template <class T>
constexpr bool takes(Signature signature) {
  return signature != Signature::special && signature != (scalar::kReal<T> ? Signature::bits : Signature::real);
}

template <class T>
Loop<T> loop_for(Fn function, DType type) {
  if (function == Fn::select) return loop<T, 3, scalar::select<T>>;
  // The one function whose result on a widened boolean differs.
  if (function == Fn::bit_not && type == DType::boolean) return loop<T, 1, scalar::bit_not<bool>>;
  Loop<T> found = nullptr;
#define INGOT_FIND_LOOP(name, operands, signature)                        \
  if constexpr (takes<T>(Signature::signature)) {                         \
    if (function == Fn::name) found = loop<T, operands, scalar::name<T>>; \
  }
  INGOT_SCALAR_FUNCTIONS(INGOT_FIND_LOOP)
#undef INGOT_FIND_LOOP
  ensure(found != nullptr, "a scalar function was applied to a type that it does not take");
  return found;
}

/// Each operand has one element or as many as the result.
template <class T>
void map_range(Loop<T> function, DType wide, const std::vector<Tensor>& operands, const Tensor& result,
               std::int64_t first, std::int64_t end) {
  std::array<Block<T>, 3> blocks{};
  Block<T> computed{};
  for (std::int64_t start = first; start < end; start += kBlock) {
    const std::int64_t count = std::min(kBlock, end - start);
    for (std::size_t index = 0; index < operands.size(); ++index) {
      const Tensor& operand = operands[index];
      Block<T>& block = blocks.at(index);
      if (operand.size() > 1) {
        convert_elements(operand.type(), element_address(operand, start), wide, block.data(), count);
      } else if (start == first) {
        convert_elements(operand.type(), operand.data(), wide, block.data(), 1);
        block.fill(block.front());
      }
    }
    function(blocks, computed);
    convert_elements(wide, computed.data(), result.type(), element_address(result, start), count);
  }
}

Tensor quantized(const std::vector<Tensor>& operands, const Tensor& result) {
  parallel_ranges(result.size(), 4, [&](std::int64_t first, std::int64_t end) {
    for (std::int64_t index = first; index < end; ++index) {
      const float steps = operands[0].data<float>()[operands[0].size() == 1 ? 0 : index];
      const float zero = operands[1].data<float>()[operands[1].size() == 1 ? 0 : index];
      result.data<std::uint8_t>()[index] = result.type() == DType::uint8  ? scalar::quantize<std::uint8_t>(steps, zero)
                                           : result.type() == DType::int8 ? scalar::quantize<std::int8_t>(steps, zero)
                                                                          : scalar::to_e4m3(steps);
    }
  });
  return result;
}

}  // namespace

Tensor compute(const ir::op::Map& map, const Task& task) {
  if (map.function == Fn::identity || map.function == Fn::cast) return converted(task.operands[0], map.type);

  std::vector<Tensor> operands;
  for (const Tensor& operand : task.operands) {
    operands.push_back(operand.size() == 1 ? operand : expanded(operand, task.shape));
  }
  Tensor result(map.type, task.shape);
  if (map.function == Fn::quantize) return quantized(operands, result);
  const DType type = operands.back().type();
  const auto run = [&]<class T>(T /*tag*/, DType wide) {
    const Loop<T> function = loop_for<T>(map.function, type);
    parallel_ranges(result.size(), 4, [&](std::int64_t first, std::int64_t end) {
      map_range(function, wide, operands, result, first, end);
    });
  };
  if (type == DType::float32 || is_half(type)) {
    run(float{}, DType::float32);
  } else {
    with_wide_type(type, run);
  }
  return result;
}

}  // namespace ingot::ref
