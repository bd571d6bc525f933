// Most new versions of an operator only admit more types. Those that change its meaning or its form are here.
#include "quantize/opset.h"

#include <algorithm>

#include "base/error.h"
#include "onnx/order.h"
#include "onnx/registry.h"
#include "onnx/tensors.h"
#include "quantize/editor.h"

namespace ingot::quantize {
namespace {

using onnx::AttributeType;

constexpr std::int64_t kOldestOpset = 7;

class Raiser {
 public:
  /// The survey knows nothing of a function's names.
  Raiser(Editor& editor, std::int64_t from, std::int64_t to, bool is_surveyed)
      : editor_(editor), from_(from), to_(to), is_surveyed_(is_surveyed) {}

  void raise(std::vector<NodeProto>& nodes) const {
    Raiser list(editor_, from_, to_, is_surveyed_);
    for (NodeProto& node : nodes) {
      for (AttributeProto& attribute : node.attributes) {
        for (onnx::GraphProto& graph : attribute.graph) raise(graph.nodes);
      }
      list.add(std::move(node));
    }
    nodes = std::move(list.nodes_);
  }

 private:
  void add(NodeProto node) {
    node_ = std::move(node);
    if (onnx::is_default_domain(node_.domain)) {
      if (from_ < kOldestOpset) refuse();
      up_to_11();
      up_to_13();
      up_to_21();
    }
    nodes_.push_back(std::move(node_));
  }

  void up_to_11() {
    if (meets(9, {"Scan"}) || meets(11, {"OneHot"})) refuse();
    if (meets(9, {"BatchNormalization"})) {
      if (const auto spatial = take("spatial"); spatial && spatial->integer == 0) refuse();
    }
    if (meets(9, {"Upsample"})) to_input("scales", 1);
    if (meets(10, {"TopK"})) to_input("k", 1, {1});
    if (meets(10, {"Dropout"}) && node_.outputs.size() > 1 && (!is_surveyed_ || value(node_.outputs[1]))) refuse();
    if (meets(10, {"Slice"})) {
      to_input("starts", 1);
      to_input("ends", 2);
      to_input("axes", 3);
    }
    if (meets(11, {"Clip"})) {
      to_input("min", 1);
      to_input("max", 2);
    }
    if (meets(11, {"Pad"})) {
      to_input("pads", 1);
      to_input("value", 2);
    }
    if (meets(11, {"Scatter"})) node_.op_type = "ScatterElements";
    if (meets(11, {"Upsample", "Resize"})) resize();
  }

  void up_to_13() {
    if (meets(12, {"Dropout"})) take("ratio");
    if (meets(13, {"Squeeze", "Unsqueeze", "ReduceSum"})) to_input("axes", 1);
    if (meets(13, {"Split"})) to_input("split", 1);
    if (meets(13, {"Resize"}) && text_of(node_, "coordinate_transformation_mode", "") == "tf_half_pixel_for_nn") {
      refuse();
    }
    if (meets(13, {"Softmax", "LogSoftmax", "Hardmax"})) softmax();
  }

  void up_to_21() {
    if (meets(14, {"BatchNormalization"})) node_.outputs.resize(1);
    if (meets(16, {"RoiAlign"})) set_text("coordinate_transformation_mode", "output_half_pixel");
    if (meets(18, {"ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMax", "ReduceMean", "ReduceMin",
                   "ReduceProd", "ReduceSumSquare"})) {
      to_input("axes", 1);
    }
    if (meets(18, {"Split"}) && !has_input(node_, 1)) {
      node_.attributes.push_back(integer_attribute("num_outputs", std::ssize(node_.outputs)));
    }
    if (meets(20, {"DFT"})) {
      if (find_attribute(node_, "axis") == nullptr) node_.attributes.push_back(integer_attribute("axis", 1));
      to_input("axis", 2);
    }
    if (meets(20, {"GridSample"})) {
      if (const auto mode = take("mode")) set_text("mode", mode->text.substr(mode->text.starts_with("bi") ? 2 : 0));
    }
    if (meets(21, {"GroupNormalization"})) group_norm();
  }

  // The nearest element used to be the one above where an axis shrinks, and the one below where it grows.
  void resize() {
    if (node_.inputs.size() != 2) refuse();
    bool shrinks = false;
    if (node_.op_type == "Resize" && text_of(node_, "mode", "nearest") == "nearest") {
      const Floats scales = floats_of(known(node_.inputs[1]));
      const auto [least, most] = std::minmax_element(scales.begin(), scales.end());
      shrinks = !scales.empty() && *least < 1;
      if (shrinks && *most > 1) refuse();
    }
    node_.op_type = "Resize";
    node_.inputs.insert(node_.inputs.begin() + 1, "");
    set_text("coordinate_transformation_mode", "asymmetric");
    set_text("nearest_mode", shrinks ? "ceil" : "floor");
  }

  // The axes from `axis` on used to be treated as one.
  void softmax() {
    const std::optional<AttributeProto> given = take("axis");
    const std::int64_t axis = given ? given->integer : 1;
    const ir::Value x = node_.inputs.empty() ? ir::Value() : value(node_.inputs[0]);
    node_.attributes.push_back(integer_attribute("axis", -1));
    if (axis == -1 || (x && axis == x.rank() - 1)) return;
    const std::string shape = emit("Shape", node_.inputs);
    node_.inputs = {emit("Flatten", node_.inputs, {integer_attribute("axis", axis)})};
    const std::string rows = emit(node_.op_type, node_.inputs, std::exchange(node_.attributes, {}));
    node_.op_type = "Reshape";
    node_.inputs = {rows, shape};
  }

  // The scale and the bias used to be for each group.
  void group_norm() {
    const ir::Value x = node_.inputs.size() == 3 ? value(node_.inputs[0]) : ir::Value();
    if (!x || !x.dim(1).is_constant()) refuse();
    for (std::string& name : std::span(node_.inputs).subspan(1)) {
      const Tensor given = known(name);
      const Floats groups = floats_of(given);
      Floats channels(x.dim(1).usual());
      for (std::size_t i = 0; i < channels.size(); ++i) channels[i] = groups[i * groups.size() / channels.size()];
      name = emit_constant(tensor_of(channels, given.type(), {std::ssize(channels)}));
    }
  }

  bool meets(std::int64_t change, std::initializer_list<std::string_view> types) const {
    return from_ < change && change <= to_ && is_any(&node_, types);
  }

  [[noreturn]] void refuse() const {
    fail(ErrorCode::unsupported,
         "this quantisation needs opset {}, and node \"{}\" ({}) cannot be taken there from opset {}; export the model "
         "for opset {} or a later one",
         to_, onnx::name_of(node_), node_.op_type, from_, to_);
  }

  ir::Value value(const std::string& name) const { return is_surveyed_ ? editor_.survey().value(name) : ir::Value(); }

  Tensor known(const std::string& name) const {
    std::optional<Tensor> tensor = is_surveyed_ ? editor_.constant(name) : std::nullopt;
    if (!tensor) refuse();
    return *tensor;
  }

  std::optional<AttributeProto> take(std::string_view name) {
    const AttributeProto* found = find_attribute(node_, name);
    if (found == nullptr) return std::nullopt;
    if (!found->reference.empty()) refuse();
    AttributeProto taken = *found;
    std::erase_if(node_.attributes, [&](const AttributeProto& each) { return each.name == name; });
    return taken;
  }

  void set_text(std::string name, std::string text) {
    node_.attributes.push_back(text_attribute(std::move(name), std::move(text)));
  }

  /// A single real takes the type of the first input, and a single integer `shape`.
  void to_input(std::string_view name, std::size_t index, const Ints& shape = {}) {
    const std::optional<AttributeProto> given = take(name);
    if (!given) return;
    Tensor tensor = tensor_of_ints(DType::int64, {std::ssize(given->integers)}, given->integers);
    const auto type = static_cast<AttributeType>(given->type);
    if (type == AttributeType::integer) tensor = tensor_of_ints(DType::int64, shape, Ints{given->integer});
    if (type == AttributeType::reals) tensor = tensor_of(given->reals, DType::float32, {std::ssize(given->reals)});
    if (type == AttributeType::real) {
      const ir::Value x = node_.inputs.empty() ? ir::Value() : value(node_.inputs[0]);
      if (!x) refuse();
      tensor = tensor_of(Floats{given->real}, x.element(), {});
    }
    node_.inputs.resize(std::max(node_.inputs.size(), index + 1));
    node_.inputs[index] = emit_constant(tensor);
  }

  std::string emit(const std::string& type, std::vector<std::string> inputs,
                   std::vector<AttributeProto> attributes = {}) {
    std::string name = editor_.fresh_name(onnx::name_of(node_) + "_" + type);
    nodes_.push_back({type, std::move(inputs), {name}, std::move(attributes), name});
    return name;
  }

  std::string emit_constant(const Tensor& tensor) {
    const auto type = static_cast<std::int64_t>(AttributeType::tensor);
    return emit("Constant", {}, {{.name = "value", .type = type, .tensor = {onnx::to_proto("", tensor)}}});
  }

  Editor& editor_;
  std::int64_t from_;
  std::int64_t to_;
  bool is_surveyed_;
  NodeProto node_;
  std::vector<NodeProto> nodes_;
};

void raise(Editor& editor, std::vector<onnx::OpsetProto>& opsets, std::vector<NodeProto>& nodes, std::int64_t to,
           bool is_surveyed) {
  for (onnx::OpsetProto& opset : opsets) {
    if (!onnx::is_default_domain(opset.domain) || opset.version >= to) continue;
    Raiser(editor, opset.version, to, is_surveyed).raise(nodes);
    break;
  }
  for (onnx::OpsetProto& opset : opsets) {
    if (onnx::is_default_domain(opset.domain)) opset.version = std::max(opset.version, to);
  }
}

}  // namespace

std::int64_t opset_of(const onnx::Model& model) {
  for (const onnx::OpsetProto& opset : model.opsets) {
    if (onnx::is_default_domain(opset.domain)) return opset.version;
  }
  return 1;
}

onnx::Model with_opset(const Survey& survey, std::int64_t opset) {
  Editor editor(survey);
  onnx::Model& model = editor.model();
  if (model.opsets.empty()) model.opsets.push_back({.version = 1});
  raise(editor, model.opsets, model.graph->nodes, opset, true);
  for (onnx::FunctionProto& function : model.functions) raise(editor, function.opsets, function.nodes, opset, false);
  onnx::Model raised = editor.finish();
  raised.ir_version = std::max<std::int64_t>(raised.ir_version, opset >= 21 ? 10 : opset >= 19 ? 9 : 7);
  return raised;
}

}  // namespace ingot::quantize
