#include "onnx/custom.h"

#include <algorithm>
#include <set>

#include "ir/custom.h"
#include "onnx/attribute_values.h"
#include "onnx/importer.h"
#include "onnx/node.h"
#include "onnx/registry.h"

namespace ingot::onnx {
namespace {

Model model_in(std::string bytes) {
  const auto held = std::make_shared<const std::string>(std::move(bytes));
  return read_model({std::as_bytes(std::span(*held)), held}, "");
}

Items compose(const Node& node, const ingot::Operator& definition, const NodeAttributes& attributes) {
  Network network;
  std::vector<std::string> names;
  Items given;
  for (const Item& item : node.items_as_given()) {
    // Only the name of a body's input counts.
    names.push_back(item ? network.input(fmt::format("input {}", names.size()), DType::float32, {}) : "");
    if (item) given.push_back(item);
  }
  const std::vector<std::string> results =
      ir::calling_user(ErrorCode::invalid_argument, [&] { return definition.compose(network, names, attributes); });
  for (std::size_t i = 0; i < results.size(); ++i) network.output(results[i], fmt::format("output {}", i));
  return node.importer().call_model(model_in(network.serialise()), given, node.standing_alone().name);
}

struct Answer {
  Bindings sizes;
  std::vector<TensorType> types;
};

/// The usual size first; then odd ones, round ones, and the ends of the range.
Ints trial_sizes(const Symbol& symbol) {
  const std::int64_t usual = std::max<std::int64_t>(symbol.usual, 1);
  const std::int64_t least = std::min(std::max<std::int64_t>(symbol.least, 1), symbol.most);
  const std::int64_t large = std::min(symbol.most, usual * 4096);
  Ints sizes{usual,         least,     least + 1, least + 2, usual - 1, usual + 1, usual + 2, 2 * usual,
             2 * usual + 1, 3 * usual, 48,        256,       672,       large / 2, large - 1, large};
  for (std::int64_t& size : sizes) size = std::clamp(size, least, symbol.most);
  return sizes;
}

/// With all the symbols changing together, and then each alone. The rule may refuse some sizes, but not all.
std::vector<Answer> ask_rule(const ir::BoundOperator& bound, const Values& inputs, const std::vector<Symbol>& symbols) {
  std::vector<Answer> answers;
  std::set<Bindings> asked;
  std::string refusal;
  const auto ask = [&](const Bindings& sizes) {
    if (!asked.insert(sizes).second) return;
    try {
      std::vector<TensorType> types;
      for (const Value input : inputs) types.push_back({input.element(), evaluate(input.shape(), sizes)});
      answers.push_back({sizes, bound.result_types(types)});
    } catch (const Error& error) {
      if (refusal.empty()) refusal = error.what();
    }
  };
  for (std::size_t trial = 0; trial < trial_sizes({}).size(); ++trial) {
    Bindings sizes;
    for (const Symbol& symbol : symbols) sizes[symbol.name] = trial_sizes(symbol)[trial];
    ask(sizes);
  }
  if (answers.empty()) fail(ErrorCode::invalid_argument, "{}", refusal);
  for (const Symbol& symbol : symbols) {
    Bindings sizes = answers[0].sizes;
    for (const std::int64_t size : trial_sizes(symbol)) {
      sizes[symbol.name] = size;
      ask(sizes);
    }
  }
  const auto is_alike = [](const TensorType& a, const TensorType& b) {
    return a.type == b.type && a.shape.size() == b.shape.size();
  };
  for (const Answer& answer : answers) {
    if (std::ranges::equal(answer.types, answers[0].types, is_alike)) continue;
    unsupported("the types or ranks that {} gives depend on its inputs' sizes", bound.definition.name);
  }
  return answers;
}

/// Whether the rule took so few of a symbol's values that its answers show no pattern.
bool says_little(const std::vector<Answer>& answers, const Symbol& symbol) {
  std::set<std::int64_t> taken;
  for (const Answer& answer : answers) taken.insert(answer.sizes.at(symbol.name));
  return std::ssize(taken) <= std::min<std::int64_t>(2, symbol.most - std::max<std::int64_t>(symbol.least, 1));
}

/// A size that is the same in all the answers is fixed, one that follows an input's is that, and any other is fresh.
/// Each run asks the rule again, and fails if this was wrong. So that the node runs even where only its shapes are
/// read, it then has a last, empty result that a check depends on.
void declare(ir::op::Custom& op, const Values& inputs, Importer& importer) {
  Shape varying;
  for (const Value input : inputs) {
    std::ranges::copy_if(input.shape(), std::back_inserter(varying), [](const Dim& dim) { return !dim.is_constant(); });
  }
  std::vector<Symbol> symbols;
  for (const Dim& dim : varying) dim.collect_symbols(symbols);
  const std::vector<Answer> answers = ask_rule(*op.bound, inputs, symbols);
  const bool is_telling = std::ranges::none_of(symbols, [&](const Symbol& each) { return says_little(answers, each); });
  std::vector<ir::Type> types;
  Shape fresh;
  for (const TensorType& first : answers[0].types) {
    Shape shape;
    for (const std::int64_t size : first.shape) {
      const auto explains = [&](const Dim& dim) {
        return is_telling && std::ranges::all_of(answers, [&](const Answer& answer) {
                 return answer.types[types.size()].shape[shape.size()] == dim.evaluate(answer.sizes);
               });
      };
      if (const auto same = std::ranges::find_if(varying, explains); same != varying.end()) {
        shape.push_back(*same);
      } else {
        shape.push_back(explains(size) ? Dim(size) : fresh.emplace_back(importer.fresh_size("custom_size", size)));
      }
    }
    types.push_back({first.type, shape});
  }
  if (!symbols.empty()) types.push_back({DType::boolean, {fresh.emplace_back(importer.fresh_size("custom_check", 1))}});
  op.results = {types, fresh};
  op.is_checked = !symbols.empty();
}

/// All of a node that an engine keeps.
Tensor stored_form(const NodeProto& node, const NodeAttributes& attributes) {
  Model model{.ir_version = 8, .opsets = {{.version = 1}}, .graph = GraphProto{}};
  model.graph->nodes.push_back({.op_type = node.op_type, .attributes = to_protos(attributes), .domain = node.domain});
  const std::string bytes = write_model(model);
  Tensor tensor(DType::uint8, {std::ssize(bytes)});
  std::ranges::copy(bytes, tensor.data<char>());
  return tensor;
}

std::string full_name(std::string_view domain, std::string_view name) {
  return fmt::format("{}::{}", is_default_domain(domain) ? kDefaultDomain : domain, name);
}

}  // namespace

void check_operators(const CustomOperators& operators) {
  std::set<std::string_view> names;
  for (const ingot::Operator& each : operators) {
    if (each.name.empty() || (each.compose ? each.shapes || each.host || each.cuda : !each.shapes || !each.host)) {
      fail(ErrorCode::invalid_argument,
           R"(the operator "{}" needs a name, and either a composition or a shape rule and a host function)",
           each.name);
    }
    if (!names.insert(each.name).second) {
      fail(ErrorCode::invalid_argument, "the operator {} is given twice; leave one plugin out", each.name);
    }
  }
}

const ingot::Operator* find_custom(const CustomOperators& operators, std::string_view domain, std::string_view name) {
  if (operators.empty()) return nullptr;
  for (const std::string& wanted : {full_name(domain, name), std::string(name)}) {
    const auto found = std::ranges::find(operators, wanted, &ingot::Operator::name);
    if (found != operators.end()) return &*found;
  }
  return nullptr;
}

Items convert_custom(const Node& node, const ingot::Operator& definition) {
  const NodeProto proto = node.standing_alone();
  const NodeAttributes attributes = attribute_values(proto, node.importer().external);
  if (definition.compose) return compose(node, definition, attributes);

  std::size_t count = node.input_count();
  while (count > 0 && !node.optional_item(count - 1)) --count;
  Values inputs;
  for (std::size_t i = 0; i < count; ++i) inputs.push_back(node.input(i));
  ir::op::Custom op{.name = full_name(proto.domain, proto.op_type), .node = stored_form(proto, attributes)};
  bind_custom(op, {definition});
  declare(op, inputs, node.importer());
  Items results;
  for (const Value result : node.graph().add(op, inputs)) results.push_back({result});
  if (op.is_checked) {
    node.graph().require(results.back().elements.dim(0), Check::Relation::equal, 0, "a plugin's node must have run");
    results.pop_back();
  }
  return results;
}

void bind_custom(ir::op::Custom& op, const CustomOperators& operators) {
  const Model model = model_in({op.node.data<char>(), op.node.bytes()});
  if (!model.graph || model.graph->nodes.size() != 1) invalid("the attributes of {} are damaged", op.name);
  const NodeProto& node = model.graph->nodes.front();
  const ingot::Operator* definition = find_custom(operators, node.domain, node.op_type);
  if (definition == nullptr || definition->compose) {
    fail(ErrorCode::invalid_argument,
         "the engine needs the operator {} from a plugin; give the plugin that it was built with (--plugin FILE.so)",
         op.name);
  }
  ExternalData none("");
  op.bound = std::make_shared<const ir::BoundOperator>(ir::BoundOperator{*definition, attribute_values(node, none)});
}

}  // namespace ingot::onnx
