#include "ir/custom.h"

#include <algorithm>

#include "base/dtype.h"

namespace ingot::ir {

std::vector<TensorType> BoundOperator::result_types(const std::vector<TensorType>& inputs) const {
  std::vector<TensorType> types =
      calling_user(ErrorCode::invalid_argument, [&] { return definition.shapes(inputs, attributes); });
  const auto is_sound = [](const TensorType& each) {
    return dtype_numbered(static_cast<std::int64_t>(each.type)) && each.type != DType::string &&
           std::ranges::all_of(each.shape, [](std::int64_t size) { return size >= 0; });
  };
  if (types.empty() || !std::ranges::all_of(types, is_sound)) {
    fail(ErrorCode::invalid_argument,
         "the shape rule of {} must give each output a type of numbers, and sizes that are not negative",
         definition.name);
  }
  return types;
}

std::vector<Tensor> run_custom(const op::Custom& op, std::vector<Tensor> operands, Machine& machine) {
  ensure(op.bound != nullptr, "a custom node has no operator");
  const Operator& definition = op.bound->definition;
  const bool on_gpu = definition.cuda && machine.has_gpu();
  std::vector<TensorType> types;
  for (Tensor& operand : operands) {
    types.push_back({operand.type(), operand.shape()});
    if (!on_gpu) {
      operand = machine.to_host(operand);
    } else if (operand.location().on_host()) {
      const Tensor copy = machine.allocate(operand.type(), operand.shape());
      machine.copy(copy.data(), operand);
      operand = copy;
    }
  }
  std::vector<Tensor> results;
  for (const auto& [type, shape] : op.bound->result_types(types)) {
    results.push_back(on_gpu ? machine.allocate(type, shape) : Tensor(type, shape));
  }
  const bool has_work = std::ranges::any_of(results, [](const Tensor& result) { return result.size() > 0; });
  if (has_work && on_gpu) {
    machine.lend_stream([&](void* stream) {
      calling_user(ErrorCode::device, [&] { definition.cuda(operands, results, op.bound->attributes, stream); });
    });
  } else if (has_work) {
    calling_user(ErrorCode::invalid_argument, [&] { definition.host(operands, results, op.bound->attributes); });
  }
  if (op.is_checked) results.emplace_back(DType::boolean, Ints{0});
  if (results.size() != op.results.ranks.size()) {
    fail(ErrorCode::invalid_argument, "{} gives another number of outputs than when the engine was built",
         definition.name);
  }
  return results;
}

}  // namespace ingot::ir
