#include "quantize/survey.h"

#include "base/dtype.h"
#include "onnx/order.h"
#include "onnx/tensors.h"

namespace ingot::quantize {
namespace {

std::optional<Tensor> elements_of(ir::Value value, int steps = 8) {
  if (const Tensor* tensor = value.constant()) return *tensor;
  const ir::Node& node = value.node();
  const bool converts = node.is(ir::Fn::cast) && is_float(value.element()) && is_float(node.inputs[0].element());
  if (steps == 0 || (!converts && !node.is<ir::op::Reshape>())) return std::nullopt;
  const std::optional<Tensor> operand = elements_of(node.inputs[0], steps - 1);
  if (!operand) return std::nullopt;
  if (converts) return converted(*operand, value.element());
  for (const Dim& dim : value.shape()) {
    if (!dim.is_constant()) return std::nullopt;
  }
  return operand->reshaped(usual(value.shape()));
}

Log silence() {
  return Log([](LogLevel, std::string_view) {});
}

}  // namespace

ir::Graph imported(const onnx::Model& model, const Origin& origin) {
  return onnx::import_model(model, origin.path, {origin.shapes, silence(), origin.operators}, origin.evaluator).graph;
}

void run_graph(const ir::Graph& graph, passes::Precision precision, const passes::Guidance& guidance,
               const Origin& origin, const ir::Observer& observe) {
  guidance.runner(passes::optimise(graph, precision, origin.evaluator, silence(), guidance).graph, guidance.samples,
                  observe);
}

Survey::Survey(onnx::Model model, Origin origin)
    : model_(std::move(model)),
      origin_(std::move(origin)),
      surveyed_(
          onnx::survey_model(model_, origin_.path, {origin_.shapes, silence(), origin_.operators}, origin_.evaluator)),
      external_(origin_.path) {
  tidy(model_);
  for (const onnx::TensorProto& tensor : model_.graph->initializers) initializers_[tensor.name] = &tensor;
  for (const onnx::ValueInfoProto& output : model_.graph->outputs) outputs_.insert(output.name);
  for (const NodeProto& node : nodes()) {
    for (const std::string& name : node.outputs) producers_[name] = &node;
    if (is_any(&node, {"Shape", "Size"})) continue;
    for (const std::string_view name : onnx::names_read_by(node)) readers_[name].push_back(&node);
  }
  producers_.erase("");
}

const NodeProto* Survey::producer(const std::string& name) const {
  const auto found = producers_.find(name);
  return found != producers_.end() ? found->second : nullptr;
}

const std::vector<const NodeProto*>& Survey::readers(const std::string& name) const {
  static const std::vector<const NodeProto*> none;
  const auto found = readers_.find(name);
  return found != readers_.end() ? found->second : none;
}

const NodeProto* Survey::only_reader(const std::string& name) const {
  return readers(name).size() == 1 && !is_output(name) ? readers(name).front() : nullptr;
}

ir::Value Survey::value(const std::string& name) const {
  const auto found = surveyed_.values.find(name);
  return found != surveyed_.values.end() ? found->second : ir::Value();
}

std::optional<Tensor> Survey::constant(const std::string& name) const {
  if (const auto found = initializers_.find(name); found != initializers_.end()) {
    return onnx::to_tensor(*found->second, external_);
  }
  const ir::Value computed = value(name);
  return computed ? elements_of(computed) : std::nullopt;
}

}  // namespace ingot::quantize
