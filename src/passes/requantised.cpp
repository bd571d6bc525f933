// Codes that are decoded only to be moved and coded again alike are moved as they are. Taking a maximum counts as a
// move, since decoding keeps the order.
#include "base/dtype.h"
#include "ir/traits.h"
#include "passes/dequantised.h"

namespace ingot::passes {
namespace {

constexpr int kMostMoves = 16;

struct Coding {
  DType type = DType::uint8;
  double scale = 1;
  double zero = 0;
};

bool moves(const Node& node) {
  const auto* pool = node.as<op::WindowReduce>();
  return ir::is_view(node.op) || node.is<op::Concat>() || (pool != nullptr && pool->reduction == ir::Reduction::max);
}

Value codes_for(Value value, const Coding& coding, const ir::Evaluator& evaluator, int steps) {
  const Node& node = value.node();
  if (moves(node) && steps > 0) {
    Values operands;
    for (const Value input : node.inputs) {
      if (!operands.emplace_back(codes_for(input, coding, evaluator, steps - 1))) return {};
    }
    return ir::build(value.graph(), node.op, operands)[0];
  }
  const std::optional<Dequantised> given = as_dequantised(value, evaluator);
  const bool is_alike = given && given->codes.element() == coding.type && given->scale &&
                        ir::uniform_value(given->scale) == coding.scale &&
                        (given->zero ? ir::uniform_value(given->zero) : 0) == coding.zero;
  return is_alike ? given->codes : Value();
}

}  // namespace

Value without_requantising(const Site& site) {
  if (!site.old.is(Fn::quantize) || !is_integer(site.old.results[0].element)) return {};
  const ir::Evaluator& evaluator = site.context.evaluator;
  const Node& quotient = site.inputs[0].node();
  if (!quotient.is(Fn::div) || quotient.inputs[0].shape() != site.old.results[0].shape) return {};
  const std::optional<double> scale = ir::uniform_value(known(quotient.inputs[1], evaluator));
  const std::optional<double> zero = ir::uniform_value(known(site.inputs[1], evaluator));
  if (!scale || !zero || !(*scale > 0)) return {};
  return codes_for(quotient.inputs[0], {site.old.results[0].element, *scale, *zero}, evaluator, kMostMoves);
}

}  // namespace ingot::passes
