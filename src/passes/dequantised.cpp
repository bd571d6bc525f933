#include "passes/dequantised.h"

#include <cmath>
#include <cstring>
#include <numeric>
#include <utility>

#include "base/coded.h"
#include "base/dtype.h"
#include "ir/quantised.h"
#include "ir/traits.h"
#include "passes/fold.h"
#include "passes/match.h"

namespace ingot::passes {
namespace {

constexpr int kDecodingSteps = 5;

/// The value of a coded type that `ir::decoded` made `value` of.
Value undecoded(Value value) {
  Value source = value;
  for (int step = 0; step < kDecodingSteps && ir::is_one_of<op::Map, op::Gather>(source.node().op); ++step) {
    source = source.node().is<op::Gather>() ? source.node().inputs[1] : source.node().inputs[0];
    if (!is_coded(source.element())) continue;
    const Value expected = ir::decoded(source);
    if (expected == value) return source;
    // Equal tables may be two constants.
    if (!value.node().is<op::Gather>() || !expected.node().is<op::Gather>()) return {};
    const Tensor* table = value.node().inputs[0].constant();
    const Tensor& wanted = *expected.node().inputs[0].constant();
    const bool is_same = table != nullptr && value.node().inputs[1] == expected.node().inputs[1] &&
                         table->shape() == wanted.shape() && table->type() == wanted.type() &&
                         std::memcmp(table->data(), wanted.data(), wanted.bytes()) == 0;
    return is_same ? source : Value();
  }
  return {};
}

/// What `value` is the numbers of, if that has 8 bits or fewer.
Value codes_of(Value value) {
  const Value source = argument_of(value, Fn::cast);
  if (!source) return undecoded(value);
  if (value.element() != DType::int32 && !is_float(value.element())) return {};
  return is_integer(source.element()) && size_of(source.element()) == 1 ? source : undecoded(source);
}

/// Where a Gather only repeats elements along an axis, one of each run.
Value one_for_each_block(Value part, const ir::Evaluator& evaluator) {
  const Node& node = part.node();
  if (node.is(Fn::cast)) return ir::cast(one_for_each_block(node.inputs[0], evaluator), part.element());
  const auto* gather = node.as<op::Gather>();
  if (gather == nullptr || node.inputs.size() != 2 || node.inputs[1].rank() != 1 || undecoded(part)) return part;
  const Value places = known(node.inputs[1], evaluator);
  if (places.constant() == nullptr || places.size() == 0) return part;
  const std::int64_t count = places.size().constant();
  std::int64_t block = count;
  for (std::int64_t at = 1; at < count; ++at) {
    if (int_at(*places.constant(), at) != int_at(*places.constant(), at - 1)) block = std::gcd(block, at);
  }
  const Value firsts = ir::slice(places, op::Slice{{0}, {block}, {count / block}});
  return ir::gather(node.inputs[0], {folded(firsts, evaluator)}, gather->axis);
}

bool is_zero_point(Value zero, DType type, const ir::Evaluator& evaluator) {
  const Tensor* tensor = known(zero, evaluator).constant();
  if (tensor == nullptr) {
    while (zero.as<op::Reshape>() != nullptr) zero = zero.node().inputs[0];
    const Value source = codes_of(zero);
    return source && source.element() == type && !is_coded(type);
  }
  const double least = type == DType::uint8 ? 0 : -128;
  for (std::int64_t index = 0; index < tensor->size(); ++index) {
    const double number = float_at(*tensor, index);
    if (number != std::trunc(number) || number < least || number > least + 255) return false;
  }
  return true;
}

}  // namespace

Value known(Value value, const ir::Evaluator& evaluator, int steps) {
  const Node& node = value.node();
  if (steps == 0 || (!ir::is_view(node.op) && !ir::is_one_of<op::Map, op::Gather, op::Iota>(node.op))) return value;
  Values inputs;
  for (const Value input : node.inputs) {
    if (inputs.emplace_back(known(input, evaluator, steps - 1)).constant() == nullptr) return value;
  }
  return folded(inputs.empty() ? value : ir::build(value.graph(), node.op, inputs)[0], evaluator);
}

std::optional<Dequantised> as_dequantised(Value value, const ir::Evaluator& evaluator) {
  const Node& node = value.node();
  if (node.is(Fn::cast) && is_float(value.element()) && is_float(node.inputs[0].element())) {
    return as_dequantised(node.inputs[0], evaluator);
  }
  if (ir::is_one_of<op::Transpose, op::Reshape, op::Slice>(node.op)) {
    std::optional<Dequantised> found = as_dequantised(node.inputs[0], evaluator);
    if (!found) return std::nullopt;
    for (Value* part : {&found->zero, &found->scale}) {
      if (!*part || part->rank() == 0) continue;
      if (!node.is<op::Transpose>()) return std::nullopt;
      *part = known(ir::build(value.graph(), node.op, {*part})[0], evaluator);
    }
    found->codes = ir::build(value.graph(), node.op, {found->codes})[0];
    return found;
  }
  const Shape shape = value.shape();
  const auto peel = [&](Fn function) {
    return value.node().is(function) ? std::exchange(value, value.node().inputs[0]).node().inputs[1] : Value();
  };
  Dequantised found;
  if (is_float(value.element())) found.scale = peel(Fn::mul);
  found.zero = peel(Fn::sub);
  found.codes = codes_of(value);
  if (!found.codes || found.codes.shape() != shape) return std::nullopt;
  for (Value* part : {&found.zero, &found.scale}) {
    if (!*part) continue;
    *part = without_repeats(known(one_for_each_block(*part, evaluator), evaluator), evaluator);
    if (part->size() == 1) *part = known(ir::reshape(*part, {}), evaluator);
  }
  if (found.zero && ir::uniform_value(found.zero) == 0) found.zero = {};
  if (found.zero && !is_zero_point(found.zero, found.codes.element(), evaluator)) return std::nullopt;
  return found;
}

}  // namespace ingot::passes
