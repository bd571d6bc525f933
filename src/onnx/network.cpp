#include <algorithm>
#include <set>

#include <ingot/network.h>
#include "base/error.h"
#include "onnx/attribute_values.h"

namespace ingot {

struct Network::State {
  onnx::GraphProto& graph() { return *model.graph; }

  std::string unused_name(const std::string& stem) const {
    for (std::size_t number = names.size();; ++number) {
      if (std::string name = fmt::format("{}_{}", stem, number); !names.contains(name)) return name;
    }
  }

  void require_new(const std::string& name) const {
    if (name.empty()) fail(ErrorCode::invalid_argument, "a value needs a name that is not empty");
    if (names.contains(name)) fail(ErrorCode::invalid_argument, R"(the network has a value "{}" already)", name);
  }

  void require_known(const std::string& name) const {
    if (names.contains(name)) return;
    fail(ErrorCode::invalid_argument, R"(the network has no value "{}"; add it before what reads it)", name);
  }

  onnx::Model model;
  std::set<std::string> names;
};

Network::Network(std::int64_t opset)
    : state_(new State{
          .model = {.ir_version = 10, .opsets = {{.version = opset}}, .graph = onnx::GraphProto{.name = "network"}}}) {}
Network::Network(Network&&) noexcept = default;
Network& Network::operator=(Network&&) noexcept = default;
Network::~Network() = default;

std::string Network::input(const std::string& name, DType type, const std::vector<Dimension>& shape) {
  state_->require_new(name);
  onnx::ShapeProto dims;
  for (const Dimension& dim : shape) {
    dims.dims.push_back(dim.size < 0 ? onnx::DimensionProto{.param = dim.name}
                                     : onnx::DimensionProto{.value = dim.size});
  }
  const onnx::TensorTypeProto tensor{.element_type = static_cast<std::int64_t>(type), .shape = dims};
  state_->graph().inputs.push_back({.name = name, .type = onnx::TypeProto{.tensor = tensor}});
  return *state_->names.insert(name).first;
}

std::string Network::constant(const Tensor& value, const std::string& name) {
  const std::string chosen = name.empty() ? state_->unused_name("constant") : name;
  state_->require_new(chosen);
  state_->graph().initializers.push_back(onnx::copied_to_proto(chosen, value));
  return *state_->names.insert(chosen).first;
}

std::string Network::add(const std::string& op, const std::vector<std::string>& inputs,
                         const NodeAttributes& attributes) {
  std::string name = state_->unused_name(op.substr(op.rfind(':') + 1));
  add_node(op, inputs, {name}, attributes);
  return name;
}

void Network::add_node(const std::string& op, const std::vector<std::string>& inputs,
                       const std::vector<std::string>& outputs, const NodeAttributes& attributes) {
  for (const std::string& name : inputs) {
    if (!name.empty()) state_->require_known(name);
  }
  std::set<std::string> made;
  for (const std::string& name : outputs) {
    if (name.empty()) continue;
    state_->require_new(name);
    if (!made.insert(name).second) fail(ErrorCode::invalid_argument, R"({} gives "{}" twice)", op, name);
  }
  if (made.empty()) fail(ErrorCode::invalid_argument, "{} needs an output", op);

  const std::size_t split = op.rfind("::");
  const std::string domain = split == std::string::npos ? "" : op.substr(0, split);
  state_->graph().nodes.push_back({.op_type = split == std::string::npos ? op : op.substr(split + 2),
                                   .inputs = inputs,
                                   .outputs = outputs,
                                   .attributes = onnx::to_protos(attributes),
                                   .domain = domain});
  std::vector<onnx::OpsetProto>& opsets = state_->model.opsets;
  if (std::ranges::find(opsets, domain, &onnx::OpsetProto::domain) == opsets.end() && domain != "ai.onnx") {
    opsets.push_back({.domain = domain, .version = 1});
  }
  state_->names.merge(made);
}

void Network::output(const std::string& value, const std::string& name) {
  state_->require_known(value);
  const std::string& chosen = name.empty() ? value : name;
  std::vector<onnx::ValueInfoProto>& outputs = state_->graph().outputs;
  if (std::ranges::find(outputs, chosen, &onnx::ValueInfoProto::name) != outputs.end()) {
    fail(ErrorCode::invalid_argument, R"("{}" is an output already)", chosen);
  }
  if (chosen != value) add_node("Identity", {value}, {chosen});
  outputs.push_back({.name = chosen});
}

std::string Network::serialise() const { return onnx::write_model(state_->model); }

}  // namespace ingot
