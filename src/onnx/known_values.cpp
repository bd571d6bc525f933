#include "onnx/known_values.h"

#include "base/dtype.h"
#include "ir/builder.h"
#include "ir/nested.h"

namespace ingot::onnx {
namespace {

bool may_fold(const ir::Node& node) {
  if (node.is<ir::op::Constant>()) return true;
  if (ir::is_nested(node.op) && !node.is<ir::op::Text>()) return false;
  if (node.is<ir::op::Input>() || !symbols_of(node).empty()) return false;
  for (const ir::Type& result : node.results) {
    if (product(result.shape).constant() > KnownValues::kMaxElements) return false;
  }
  return true;
}

}  // namespace

std::vector<Tensor> KnownValues::fold(const ir::Node& node) const {
  if (const auto* constant = node.as<ir::op::Constant>()) return {constant->value};
  std::vector<Tensor> inputs;
  for (const ir::Value input : node.inputs) inputs.push_back(results_.at(&input.node())[input.index()]);
  return evaluator_.evaluate(node, inputs, {});
}

std::optional<Tensor> KnownValues::tensor(ir::Value x) {
  if (const Tensor* constant = x.constant()) return *constant;
  if (x.size() == 0 && is_static(x.shape())) return Tensor(x.element(), evaluate(x.shape(), {}));

  // Each node on the stack waits for the one above it, so one that cannot be folded settles them all.
  std::vector<std::pair<const ir::Node*, std::size_t>> stack{{&x.node(), 0}};
  while (!stack.empty()) {
    const auto [node, operand] = stack.back();
    const auto found = results_.find(node);
    if (found != results_.end() ? found->second.empty() : operand == 0 && !may_fold(*node)) {
      for (const auto& waiting : stack) results_.try_emplace(waiting.first);
      return std::nullopt;
    }
    if (found == results_.end() && operand < node->inputs.size()) {
      ++stack.back().second;
      stack.emplace_back(&node->inputs[operand].node(), 0);
      continue;
    }
    if (found == results_.end()) results_.emplace(node, fold(*node));
    stack.pop_back();
  }
  return results_.at(&x.node())[x.index()];
}

std::optional<Shape> KnownValues::dims(ir::Value x) {
  if (is_float(x.element())) return std::nullopt;
  if (std::optional<Shape> elements = contents(x)) return elements;
  const std::optional<Tensor> folded = tensor(x);
  if (!folded || folded->size() > kMaxElements) return std::nullopt;
  Shape elements;
  for (std::int64_t i = 0; i < folded->size(); ++i) elements.emplace_back(int_at(*folded, i));
  return elements;
}

}  // namespace ingot::onnx
