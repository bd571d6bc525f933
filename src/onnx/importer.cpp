#include "onnx/importer.h"

#include <algorithm>

#include "onnx/deferred.h"
#include "onnx/nesting.h"
#include "onnx/node.h"
#include "onnx/ops/strings.h"
#include "onnx/tensors.h"

namespace ingot::onnx {
namespace {

// Subgraphs are converted more than once, to find the shapes of a loop's states and for the two ways of a decision.
// No decision is opened once the first of these multiples of the model's nodes has been converted, and the second is
// the limit.
constexpr std::int64_t kEffortForForks = 16;
constexpr std::int64_t kMostEffort = 100;
constexpr std::int64_t kLeastNodesCounted = 100;

/// Thrown by `Importer::decide`.
struct Undecided {
  Value condition;
};

/// The node's attributes, with references replaced by what the caller gave. A reference to nothing is left out.
Attributes attributes_of(const NodeProto& node, const Scope& scope) {
  Attributes attributes;
  for (const AttributeProto& attribute : node.attributes) {
    if (attribute.reference.empty()) {
      attributes[attribute.name] = &attribute;
    } else if (const auto given = scope.arguments.find(attribute.reference); given != scope.arguments.end()) {
      if (!given->second->graph.empty()) unsupported("a graph as the argument of a function is not supported");
      attributes[attribute.name] = given->second;
    }
  }
  return attributes;
}

}  // namespace

const Binding* Scope::find(std::string_view name) const {
  const auto found = names.find(name);
  if (found != names.end()) return &found->second;
  return outer != nullptr ? outer->find(name) : nullptr;
}

void Scope::add_initializers(const GraphProto& graph) {
  for (const TensorProto& tensor : graph.initializers) names[tensor.name] = {.dense = &tensor};
  for (const SparseTensorProto& tensor : graph.sparse_initializers) {
    if (tensor.values) names[tensor.values->name] = {.sparse = &tensor};
  }
}

std::int64_t default_opset(const std::vector<OpsetProto>& opsets, std::int64_t otherwise) {
  for (const OpsetProto& opset : opsets) {
    if (!is_default_domain(opset.domain)) continue;
    if (opset.version > kNewestOpset) {
      unsupported("it uses opset {}, and the highest that Ingot supports is {}; export it for that or a lower one",
                  opset.version, kNewestOpset);
    }
    return opset.version;
  }
  return otherwise;
}

void check_limits(const ir::Type& type) {
  Ints least;
  for (const Dim& dim : type.shape) least.push_back(std::max<std::int64_t>(dim.least(), 0));
  check_limits(type.element, least);
}

bool all_given(const Items& items) {
  return std::all_of(items.begin(), items.end(), [](const Item& item) { return static_cast<bool>(item); });
}

Importer::Inside::Inside(Importer& importer, Frame& frame, int forks)
    : importer_(importer), frame_(std::exchange(importer.frame_, &frame)), forks_(importer.forks_) {
  importer.forks_ += forks;
}

Importer::Inside::~Inside() {
  importer_.frame_ = frame_;
  importer_.forks_ = forks_;
}

Importer::Importer(const Model& model, const std::string& path, const ir::Evaluator& evaluator, CustomOperators custom)
    : external(path),
      evaluator_(evaluator),
      functions_(model),
      custom_(std::move(custom)),
      sources_(std::make_shared<std::vector<ir::SourceNode>>()),
      root_(evaluator) {
  check_operators(custom_);
  root_.graph.sources = sources_;
}

Items Importer::convert(const GraphProto& body, Scope& scope) {
  Names outputs;
  outputs.reserve(body.outputs.size());
  for (const ValueInfoProto& output : body.outputs) outputs.emplace_back(output.name);
  return convert(body.nodes, outputs, scope);
}

Items Importer::convert(const std::vector<NodeProto>& nodes, const Names& outputs, Scope& scope) {
  if (std::ssize(*sources_) > kMostEffort * std::max(functions_.node_count(), kLeastNodesCounted)) {
    unsupported("its loops nest so that settling their shapes converts each node over {} times, which is Ingot's limit",
                kMostEffort);
  }
  const Order order = order_nodes(nodes, outputs, [&](std::string_view name) { return scope.find(name) != nullptr; });
  const ir::Origins outer_origins = graph().current_origins;
  Items results = convert_nodes(order.nodes, order, outputs, scope);
  graph().current_origins = outer_origins;
  return results;
}

Items Importer::call_model(Model body, const Items& inputs, const std::string& caller) {
  constexpr int kMostDepth = 16;
  if (call_depth_ == kMostDepth) fail(ErrorCode::invalid_argument, "a composition calls itself");
  ++call_depth_;
  const std::unique_ptr<int, void (*)(int*)> ends(&call_depth_, [](int* depth) { --*depth; });
  const Model& model = called_models_.emplace_back(std::move(body));
  Scope inner{.opset = default_opset(model.opsets, 0), .prefix = caller + '/'};
  inner.add_initializers(*model.graph);
  if (model.graph->inputs.size() != inputs.size()) fail(ErrorCode::invalid_argument, "a composition cannot add inputs");
  for (std::size_t i = 0; i < inputs.size(); ++i) inner.names[model.graph->inputs[i].name] = {.item = inputs[i]};
  return convert(*model.graph, inner);
}

std::optional<bool> Importer::decide(Value condition) const {
  if (const std::optional<bool> known = frame_->decided(condition)) return known;
  if (forks_ >= kMostForks ||
      std::ssize(*sources_) > kEffortForForks * std::max(functions_.node_count(), kLeastNodesCounted)) {
    return std::nullopt;
  }
  throw Undecided{condition};
}

Dim Importer::read_dim(Value x, Symbol range) {
  const auto [entry, is_new] = frame_->read_dims.try_emplace({x.id(), range.least, range.most});
  if (is_new) {
    range.name = symbol_names.fresh(range.name);
    entry->second = ir::read_dim(x, std::move(range));
  }
  return entry->second;
}

Dim Importer::read_count(Value x, const std::string& name, const Dim& bound) {
  const auto [entry, is_new] = frame_->read_dims.try_emplace({x.id(), 0, bound.most()});
  if (is_new) entry->second = ir::read_count(x, symbol_names.fresh(name), bound);
  return entry->second;
}

void Importer::require(Value holds, const std::string& reason) {
  const std::optional<bool> known = frame_->decided(holds);
  if (known == false) invalid("{}", reason);
  if (known) return;
  graph().require(read_dim(reshape(holds, {}), {.name = "condition", .most = 1}), Check::Relation::equal, 1, reason);
}

Dim Importer::fresh_size(std::string_view hint, std::int64_t usual) {
  return Dim(Symbol{.name = symbol_names.fresh(hint), .usual = std::max<std::int64_t>(usual, 1)});
}

Dim Importer::fresh_dim(std::string_view hint, const Shape& candidates) {
  Symbol symbol{.name = symbol_names.fresh(hint), .least = kUnbounded, .usual = 1, .most = 0};
  for (const Dim& dim : candidates) {
    symbol.least = std::min(symbol.least, std::max<std::int64_t>(dim.least(), 0));
    symbol.usual = std::max(symbol.usual, dim.usual());
    symbol.most = std::max(symbol.most, dim.most());
  }
  symbol.usual = std::max(symbol.least, std::min(symbol.usual, symbol.most));
  return Dim(std::move(symbol));
}

Item Importer::ranked(const Item& tensor, const Ints& sizes) {
  const bool is_unranked = tensor.kind == Kind::unranked;
  const Dim rank = is_unranked ? tensor.shapes.dim(0) : Dim(tensor.elements.rank());
  graph().require(rank, Check::Relation::equal, std::ssize(sizes), "a tensor has another rank than the model states");
  Shape shape = shape_of(sizes);
  for (std::int64_t axis = 0; axis < std::ssize(sizes); ++axis) {
    if (sizes[axis] != kAnySize) continue;
    shape[axis] =
        is_unranked ? read_dim(slice(tensor.shapes, 0, axis, 1), {.name = "size"}) : tensor.elements.dim(axis);
  }
  return {.elements = reshape(tensor.elements, shape), .table = tensor.table, .present = tensor.present};
}

Values Importer::occasion() {
  if (!run_number_) run_number_ = input(root_.graph, "run number", DType::int64, {});
  Values numbers{local(run_number_)};
  for (const Frame* frame = frame_; frame != nullptr; frame = frame->outer) {
    if (frame->pass) numbers.push_back(local(frame->pass));
  }
  return numbers;
}

Items Importer::convert_nodes(Nodes nodes, const Order& order, const Names& outputs, Scope& scope) {
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    if (const Value condition = convert_node(*nodes[i], order, scope)) {
      return fork(condition, nodes.subspan(i), order, outputs, scope);
    }
  }
  return outputs_of(outputs, scope);
}

Value Importer::convert_node(const NodeProto& node, const Order& order, Scope& scope) {
  const bool is_custom = find_custom(custom_, node.domain, node.op_type) != nullptr;
  const FunctionProto* function = is_custom ? nullptr : functions_.called_by(node);
  Items results;
  try {
    results = function != nullptr ? call(*function, node, scope) : try_operator(node, scope, order);
  } catch (const Undecided& undecided) {
    return undecided.condition;
  }
  results.resize(node.outputs.size());
  for (std::size_t i = 0; i < node.outputs.size(); ++i) {
    const std::string& name = node.outputs[i];
    if (name.empty() || !order.used.contains(name)) continue;
    const char* problem = nullptr;
    if (!results[i] && refusals.empty()) problem = "is not among the operator's results";
    if (!scope.names.emplace(name, Binding{.item = results[i], .refused = !results[i]}).second) {
      problem = "is already an input or an initializer";
    }
    if (problem != nullptr) {
      invalid("node \"{}{}\" ({}): its output \"{}\" {}", scope.prefix, name_of(node), node.op_type, name, problem);
    }
  }
  return {};
}

// The first node asked for the decision. It goes into both branches of an If, with all that depends on it.
Items Importer::fork(Value condition, Nodes nodes, const Order& order, const Names& outputs, Scope& scope) {
  const ir::Origins origins = graph().current_origins;
  std::vector<const NodeProto*> dependent;
  std::unordered_set<std::string_view> undecided;
  const auto is_undecided = [&](std::string_view name) { return undecided.contains(name); };
  for (const NodeProto* node : nodes) {
    const Names reads = names_read_by(*node);
    const bool waits = dependent.empty() || std::any_of(reads.begin(), reads.end(), is_undecided);
    if (!waits && !convert_node(*node, order, scope)) continue;
    dependent.push_back(node);
    undecided.insert(node->outputs.begin(), node->outputs.end());
  }
  Names inner_outputs = outputs;
  std::erase_if(inner_outputs, std::not_fn(is_undecided));

  graph().current_origins = origins;
  Items results = branch(*this, condition, Branching::of_fork, [&](bool /*holds*/) {
    const Inside deeper(*this, *frame_, 1);
    Scope inner = scope.inner();
    return convert_nodes(dependent, order, inner_outputs, inner);
  });
  results.resize(inner_outputs.size());
  for (std::size_t i = 0; i < results.size(); ++i) scope.names[inner_outputs[i]] = {.item = results[i]};
  return outputs_of(outputs, scope);
}

Items Importer::call(const FunctionProto& function, const NodeProto& node, const Scope& scope) {
  Scope inner{.opset = default_opset(function.opsets, scope.opset),
              .prefix = scope.prefix + name_of(node) + '/',
              .arguments = attributes_of(node, scope)};
  for (const AttributeProto& attribute : function.defaults) inner.arguments.try_emplace(attribute.name, &attribute);
  if (node.inputs.size() > function.inputs.size()) {
    invalid("node \"{}{}\" ({}): it has {} inputs, but the function takes {}", scope.prefix, name_of(node),
            node.op_type, node.inputs.size(), function.inputs.size());
  }
  for (std::size_t i = 0; i < function.inputs.size(); ++i) {
    const bool is_given = i < node.inputs.size() && !node.inputs[i].empty();
    inner.names[function.inputs[i]] = is_given ? *scope.find(node.inputs[i]) : Binding{};
  }
  return convert(function.nodes, {function.outputs.begin(), function.outputs.end()}, inner);
}

Items Importer::try_operator(const NodeProto& node, const Scope& scope, const Order& order) {
  const std::string name = scope.prefix + name_of(node);
  graph().current_origins = {static_cast<std::int32_t>(sources_->size())};
  sources_->push_back({name, node.op_type});
  try {
    return apply_operator(node, scope, order);
  } catch (const Error& error) {
    if (on_failure) on_failure(node, error);
    if (error.code() != ErrorCode::unsupported) rethrow_in(fmt::format("node \"{}\" ({})", name, node.op_type), error);
    refusals.add("node", name, node.op_type, error.what());
    return {};
  }
}

Items Importer::apply_operator(const NodeProto& node, const Scope& scope, const Order& order) {
  const ingot::Operator* custom = find_custom(custom_, node.domain, node.op_type);
  const Operator* definition = custom != nullptr ? nullptr : &find_operator(node.domain, node.op_type, scope.opset);
  Items inputs;
  for (const std::string& name : node.inputs) {
    const Binding* binding = name.empty() ? nullptr : scope.find(name);
    if (binding != nullptr && binding->refused) return {};
    inputs.push_back(binding != nullptr ? load(*binding) : Item());
  }
  const std::size_t first = graph().nodes().size();
  Node view(*this, scope, order, node, std::move(inputs), attributes_of(node, scope));
  Items results;
  try {
    results = custom != nullptr ? convert_custom(view, *custom) : definition->convert(view);
  } catch (const Unknown& unknown) {
    const auto holds_graph = [](const AttributeProto& attribute) { return !attribute.graph.empty(); };
    if (definition == nullptr || std::ranges::any_of(node.attributes, holds_graph)) unsupported("{}", unknown.reason);
    results = defer(view, *definition, unknown);
  }
  for (const ir::Node* added : std::span(graph().nodes()).subspan(first)) {
    for (const ir::Type& type : added->results) check_limits(type);
  }
  return results;
}

Items Importer::outputs_of(const Names& names, const Scope& scope) {
  Items outputs;
  for (const std::string_view name : names) {
    const Binding* binding = scope.find(name);
    if (binding == nullptr) invalid("an output has no name");
    try {
      outputs.push_back(load(*binding));
    } catch (const Error& error) {
      rethrow_in(fmt::format("output \"{}\"", name), error);
    }
  }
  return outputs;
}

Item Importer::load(const Binding& binding) {
  if (binding.dense == nullptr && binding.sparse == nullptr) return frame_->local(binding.item);
  Item& loaded = initializers_[binding.dense != nullptr ? binding.dense : &*binding.sparse->values];
  if (!loaded) {
    loaded = constant_item(root_.graph, binding.dense != nullptr ? to_tensor(*binding.dense, external)
                                                                 : to_tensor(*binding.sparse, external));
  }
  return frame_->local(loaded);
}

}  // namespace ingot::onnx
