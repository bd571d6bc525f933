#include "onnx/node.h"

#include <algorithm>

#include "base/dtype.h"
#include "onnx/importer.h"
#include "onnx/registry.h"
#include "onnx/tensors.h"

namespace ingot::onnx {
namespace {

constexpr std::int64_t kMaxListLength = 1 << 16;

void require_one_element(Value x) {
  x.graph().require(x.size(), Check::Relation::equal, 1,
                    fmt::format("an input of shape {} must have one element", to_string(x.shape())));
}

void require_integers(Value x) {
  if (is_float(x.element())) invalid("a size, an index or an axis must be an integer, not {}", name_of(x.element()));
}

/// Element `index` of `x` in row-major order. The size of `x` is constant.
Value element(Value x, std::int64_t index, int depth = 0) {
  constexpr int kMaxDepth = 32;
  const Values& operands = x.node().inputs;
  if (depth < kMaxDepth && !operands.empty() && is_static(operands[0].shape())) {
    if (x.as<ir::op::Reshape>() != nullptr) return element(operands[0], index, depth + 1);
    if (x.node().is(Fn::cast)) return cast(element(operands[0], index, depth + 1), x.element());
    const auto* part = x.as<ir::op::Slice>();
    if (part != nullptr && x.rank() == 1 && part->starts[0].is_constant()) {
      return element(operands[0], part->starts[0].constant() + index * part->steps[0], depth + 1);
    }
    if (const auto* joined = x.as<ir::op::Concat>(); joined != nullptr && joined->axis == 0) {
      std::int64_t rest = index;
      for (const Value operand : operands) {
        if (!is_static(operand.shape())) break;
        if (rest < operand.size().constant()) return element(operand, rest, depth + 1);
        rest -= operand.size().constant();
      }
    }
  }
  return reshape(slice(reshape(x, {x.size()}), 0, index, 1), {});
}

}  // namespace

Node::Node(Importer& importer, const Scope& scope, const Order& order, const NodeProto& proto, Items inputs,
           Attributes attributes)
    : importer_(importer),
      scope_(scope),
      order_(order),
      proto_(proto),
      inputs_(std::move(inputs)),
      attributes_(std::move(attributes)) {}

ir::Graph& Node::graph() const { return importer_.graph(); }

std::int64_t Node::opset() const { return scope_.opset; }

std::string Node::name() const { return fmt::format("{}{}", scope_.prefix, name_of(proto_)); }

Value Node::input(std::size_t index) const {
  const Item tensor = ranked_item(index);
  if (tensor.table) unsupported("input {} holds strings, which are not supported for this operator", index);
  return tensor.elements;
}

Value Node::optional_input(std::size_t index) const {
  return index < inputs_.size() && inputs_[index] ? input(index) : Value();
}

Values Node::inputs() const {
  Values values;
  for (std::size_t i = 0; i < std::max<std::size_t>(inputs_.size(), 1); ++i) values.push_back(input(i));
  return values;
}

const Item& Node::item(std::size_t index) const {
  if (index >= inputs_.size() || !inputs_[index]) invalid("input {} is required, but missing", index);
  return inputs_[index];
}

Items Node::items(std::size_t first) const {
  Items items;
  for (std::size_t i = first; i < inputs_.size(); ++i) items.push_back(item(i));
  return items;
}

Item Node::ranked_item(std::size_t index) const {
  const Item& given = item(index);
  if (given.kind == Kind::sequence) invalid("input {} is a sequence, but must be a tensor", index);
  if (given.kind == Kind::unranked) throw Unknown{fmt::format("the rank of input {} is known only at run time", index)};
  return given;
}

std::size_t Node::output_count() const { return proto_.outputs.size(); }

bool Node::wants(std::size_t output) const {
  return output < output_count() && order_.used.contains(proto_.outputs[output]);
}

const AttributeProto& Node::attribute(std::string_view name, AttributeType type) const {
  const auto found = attributes_.find(name);
  if (found == attributes_.end()) invalid("the attribute {} is required, but missing", name);
  // The first IR version had no types.
  if (found->second->type != 0 && found->second->type != static_cast<std::int64_t>(type)) {
    invalid("the attribute {} is of the wrong type", name);
  }
  return *found->second;
}

std::int64_t Node::integer(std::string_view name, std::optional<std::int64_t> otherwise) const {
  return otherwise && !has(name) ? *otherwise : attribute(name, AttributeType::integer).integer;
}

std::int64_t Node::positive(std::string_view name, std::optional<std::int64_t> otherwise) const {
  const std::int64_t value = integer(name, otherwise);
  if (value <= 0) invalid("the attribute {} must be positive, not {}", name, value);
  return value;
}

double Node::real(std::string_view name, std::optional<float> otherwise) const {
  return otherwise && !has(name) ? *otherwise : attribute(name, AttributeType::real).real;
}

std::string_view Node::text(std::string_view name) const { return attribute(name, AttributeType::text).text; }

const std::vector<std::string>& Node::texts(std::string_view name) const {
  return attribute(name, AttributeType::texts).texts;
}

std::string_view Node::choice(std::string_view name, std::initializer_list<std::string_view> choices) const {
  if (!has(name)) return *choices.begin();
  std::string listed;
  for (const std::string_view choice : choices) {
    if (choice == text(name)) return choice;
    listed += fmt::format("{}{}", listed.empty() ? "" : ", ", choice);
  }
  invalid("the attribute {} is \"{}\", but must be one of {}", name, text(name), listed);
}

Ints Node::integers(std::string_view name, std::optional<Ints> otherwise) const {
  if (otherwise && !has(name)) return *std::move(otherwise);
  return attribute(name, AttributeType::integers).integers;
}

std::vector<double> Node::reals(std::string_view name) const {
  const std::vector<float>& values = attribute(name, AttributeType::reals).reals;
  return {values.begin(), values.end()};
}

Tensor Node::numbers(std::string_view name) const {
  const auto type = has(name) ? static_cast<AttributeType>(attributes_.at(name)->type) : AttributeType::tensor;
  if (type == AttributeType::integer || type == AttributeType::integers) {
    const Ints values = type == AttributeType::integer ? Ints{integer(name)} : integers(name);
    return tensor_of_ints(DType::int64, {std::ssize(values)}, values);
  }
  if (type == AttributeType::real || type == AttributeType::reals) {
    const std::vector<double> values = type == AttributeType::real ? std::vector{real(name)} : reals(name);
    return tensor_of_floats(DType::float32, {std::ssize(values)}, values);
  }
  Tensor held = tensor(name);
  if (held.type() == DType::string || is_coded(held.type())) invalid("the attribute {} is of the wrong type", name);
  return held;
}

Tensor Node::tensor(std::string_view name) const {
  if (has(name) && !attributes_.at(name)->sparse_tensor.empty()) {
    return to_tensor(attributes_.at(name)->sparse_tensor.back(), importer_.external);
  }
  const std::vector<TensorProto>& tensor = attribute(name, AttributeType::tensor).tensor;
  if (tensor.empty()) invalid("the attribute {} holds no tensor", name);
  return to_tensor(tensor.back(), importer_.external);
}

DType Node::type(std::string_view name, std::optional<DType> otherwise) const {
  return otherwise && integer(name, 0) == 0 ? *otherwise : element_type(integer(name));
}

std::int64_t Node::axis(std::string_view name, std::optional<std::int64_t> otherwise) const {
  return resolve_axis(integer(name, otherwise), input(0).rank());
}

const TypeProto& Node::type_proto(std::string_view name) const {
  const std::vector<TypeProto>& types = attribute(name, AttributeType::type_proto).type_proto;
  if (types.empty()) invalid("the attribute {} holds no type", name);
  return types.back();
}

const GraphProto& Node::subgraph(std::string_view name) const {
  const std::vector<GraphProto>& graphs = attribute(name, AttributeType::graph).graph;
  if (graphs.empty()) invalid("the attribute {} holds no graph", name);
  return graphs.back();
}

Items Node::call(const GraphProto& body, const Items& inputs, std::span<const std::size_t> outputs) const {
  Scope inner = scope_.inner();
  inner.add_initializers(body);
  for (std::size_t i = 0; i < std::max(inputs.size(), body.inputs.size()); ++i) {
    if (i >= body.inputs.size() || (i >= inputs.size() && !inner.names.contains(body.inputs[i].name))) {
      invalid("its graph takes {} inputs, but is given {}", body.inputs.size(), inputs.size());
    }
    if (i < inputs.size()) inner.names[body.inputs[i].name] = {.item = inputs[i]};
  }
  if (outputs.empty()) return importer_.convert(body, inner);
  std::vector<std::string_view> names;
  for (const std::size_t output : outputs) names.emplace_back(body.outputs[output].name);
  return importer_.convert(body.nodes, names, inner);
}

Value Node::apply(std::string_view name, const Values& inputs, std::span<const AttributeProto> attributes) const {
  Node other(importer_, scope_, order_, proto_, {}, {});
  for (const Value input : inputs) other.inputs_.push_back({input});
  for (const AttributeProto& attribute : attributes) other.attributes_[attribute.name] = &attribute;
  return find_operator("", name, kNewestOpset).convert(other).front().elements;
}

Node Node::with_inputs(Items inputs) const {
  return {importer_, scope_, order_, proto_, std::move(inputs), attributes_};
}

NodeProto Node::standing_alone() const {
  NodeProto copy{.op_type = proto_.op_type,
                 .inputs = proto_.inputs,
                 .outputs = proto_.outputs,
                 .name = scope_.prefix + name_of(proto_),
                 .domain = proto_.domain};
  for (const auto& [name, attribute] : attributes_) copy.attributes.emplace_back(*attribute).name = name;
  return copy;
}

std::optional<Tensor> Node::known(Value x) const { return importer_.frame().known.tensor(x); }

std::optional<Shape> Node::known_dims(Value x) const { return importer_.frame().known.dims(x); }

std::optional<Dim> Node::known_dim(Value x) const {
  require_one_element(x);
  const std::optional<Shape> dims = known_dims(x);
  return dims ? std::optional(dims->front()) : std::nullopt;
}

Ints Node::known_integers(Value x, std::string_view what) const {
  require_integers(x);
  const std::optional<Shape> dims = known_dims(x);
  if (!dims || !is_static(*dims)) {
    throw Unknown{.reason = fmt::format("its input {} is known only at run time, and must be a constant", what),
                  .value = x,
                  .holds_axes = what == "axis" || what == "axes"};
  }
  return evaluate(*dims, {});
}

bool Node::is_one(const Dim& dim) const {
  const std::optional<bool> decided = importer_.decide(equal(dim_value(graph(), {}, {dim}), 1));
  if (!decided) throw Unknown{fmt::format("a rank depends on whether {} is 1", dim.to_string()), {}, dim};
  return *decided;
}

std::optional<Ints> Node::attribute_or_input(std::string_view name, std::size_t index) const {
  if (has(name)) return integers(name);
  if (const Value x = optional_input(index)) return known_integers(x, name);
  return std::nullopt;
}

Values Node::elements(Value x) const {
  if (!is_static(x.shape())) {
    throw Unknown{
        .reason = fmt::format("a list of sizes has the shape {}, and its length must be fixed; set it with --shape",
                              to_string(x.shape())),
        .dim = x.size()};
  }
  const std::int64_t count = x.size().constant();
  if (count > kMaxListLength) unsupported("a list of {} sizes is past Ingot's limit of {}", count, kMaxListLength);
  Values elements;
  for (std::int64_t i = 0; i < count; ++i) elements.push_back(element(x, i));
  return elements;
}

Dim Node::size(Value x, SizeRange range) const {
  require_integers(x);
  if (const std::optional<Dim> dim = known_dim(x)) {
    graph().require(range.least, Check::Relation::at_most, *dim,
                    fmt::format("a size is {}, but must be at least {}", dim->to_string(), range.least));
    return *dim;
  }
  const std::int64_t usual = std::max(range.least, std::min(range.usual, range.most));
  return importer_.read_dim(reshape(x, {}), {name_of(proto_) + "_size", range.least, usual, range.most});
}

Dim Node::count(Value x, const Dim& bound) const {
  if (const std::optional<Dim> dim = known_dim(x)) return *dim;
  return importer_.read_count(reshape(x, {}), name_of(proto_) + "_size", bound);
}

Shape Node::sizes(Value x, SizeRange range) const {
  Shape sizes;
  for (const Value element : elements(x)) sizes.push_back(size(element, range));
  return sizes;
}

std::int64_t resolve_axis(std::int64_t axis, std::int64_t rank) {
  if (axis < -rank || axis >= rank) invalid("axis {} is out of range for rank {}", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

Axes resolve_axes(Ints axes, std::int64_t rank) {
  std::vector<bool> seen(rank);
  for (std::int64_t& axis : axes) {
    axis = resolve_axis(axis, rank);
    if (seen[axis]) invalid("axis {} is given twice", axis);
    seen[axis] = true;
  }
  return axes;
}

}  // namespace ingot::onnx
