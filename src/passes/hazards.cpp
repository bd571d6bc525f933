#include "passes/hazards.h"

#include <ranges>

#include "base/error.h"
#include "ir/nested.h"
#include "ir/traits.h"

namespace ingot::passes {
namespace {

// Other inputs may give larger values than those that were probed.
constexpr float kMargin = 8;

/// One rounding moves a smaller angle by at most 1/256.
float largest_angle(DType type) { return type == DType::float16 ? 16 : 2; }

/// Whether its result can be near 0 though no operand is.
bool makes_small_numbers(const Node& node) {
  return is_product(node) || ir::is_one_of<op::Softmax, op::Norm>(node.op) || node.is(Fn::exp) || node.is(Fn::sigmoid);
}

}  // namespace

bool is_product(const Node& node) { return ir::is_contraction(node.op) || node.is<op::Attention>(); }
bool is_periodic(const Node& node) { return node.is(Fn::sin) || node.is(Fn::cos) || node.is(Fn::tan); }

std::optional<std::string> kept_name(const Node& node, const std::set<std::string>& kept_nodes) {
  if (kept_nodes.empty()) return std::nullopt;
  for (const std::int32_t origin : node.origins) {
    if (const std::string& name = node.graph->sources->at(origin).name; kept_nodes.contains(name)) return name;
  }
  return std::nullopt;
}

Hazards::Hazards(const Graph& graph, DType type, const Ranges& ranges, const std::set<std::string>& kept_nodes)
    : type_(type), ranges_(ranges), kept_nodes_(kept_nodes), needs_(graph.value_count()) {
  for (const Node* node : std::views::reverse(graph.nodes())) pass_back(*node);
}

void Hazards::pass_back(const Node& node) {
  if (node.results.empty() || node.results[0].element != DType::float32 || ir::is_nested(node.op)) return;
  const auto ask = [&](Value value, Need need) {
    if (need.kind > needs_[value.id()].kind) needs_[value.id()] = need;
  };
  if (const Need own = needs_[node.first_value]; own.kind == Need::digits || !makes_small_numbers(node)) {
    for (const Value input : node.inputs) ask(input, own);
  }
  if (is_periodic(node) && ranges_.of(node.inputs[0]).value_or(0) > largest_angle(type_)) {
    ask(node.inputs[0], {Need::digits, &node});
  }
  const bool divides = node.is(Fn::div) || node.is(Fn::rsqrt);
  if (node.is(Fn::log) || (divides && ranges_.of(node.result()).value_or(0) > kLargestHalf / kMargin)) {
    ask(node.inputs.back(), {Need::small_numbers, &node});
  }
}

std::optional<Hazard> Hazards::of_result(const Node& node) const {
  const Graph& graph = *node.graph;
  if (const auto name = kept_name(node, kept_nodes_))
    return Hazard{fmt::format(R"(--keep-fp32 or --max-error keeps "{}")", *name)};
  const Need& need = needs_[node.first_value];
  if (need.kind == Need::digits) {
    return Hazard{fmt::format("it leads to the angle of {}, which reaches {:.3g} {} and needs every digit",
                              graph.describe(need.reader->origins), ranges_.of(need.reader->inputs[0]).value_or(0),
                              ranges_.source())};
  }
  if (need.kind == Need::small_numbers && (type_ == DType::float16 || !is_product(node))) {
    return Hazard{fmt::format("it leads to {}, which must not be given a number that was rounded to 0",
                              graph.describe(need.reader->origins)),
                  true};
  }
  return out_of_range(node.result(), "its result", true);
}

std::optional<Hazard> Hazards::of(const Node& node) const {
  if (std::optional<Hazard> hazard = of_result(node)) return hazard;
  // The bias of attention is never narrowed.
  for (const Value input : std::span(node.inputs).first(node.is<op::Attention>() ? 3 : node.inputs.size())) {
    const bool is_term = node.is(Fn::add) || node.is(Fn::sub);
    if (std::optional<Hazard> hazard = out_of_range(input, "an operand", !is_term)) return hazard;
  }
  return std::nullopt;
}

std::optional<Hazard> Hazards::out_of_range(Value value, const char* what, bool minds_tiny) const {
  if (type_ != DType::float16) return std::nullopt;
  const float largest = ranges_.of(value).value_or(0);
  if (largest > kLargestHalf / kMargin) {
    return Hazard{fmt::format("{} reaches {:.3g} {}, and float16 ends at 65504", what, largest, ranges_.source()),
                  true};
  }
  if (!minds_tiny || largest == 0 || largest >= kSmallestNormalHalf) return std::nullopt;
  return Hazard{fmt::format("{} is at most {:.3g} {}, where float16 has few digits", what, largest, ranges_.source()),
                true};
}

}  // namespace ingot::passes
