// Lowers float32 to TF32, float16 or bfloat16. Every other type stays, and so do the types of inputs and outputs.
//
// In 16 bits, contractions narrow their operands, and what follows from them is narrow too, except where the structure,
// a constant or a Hazard says that this may not do. Each narrow value is replaced by its cast back to float32, which
// the readers that want it narrow look through; so a node that is left alone sees the types that it had.
#include "passes/precision.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "base/coded.h"
#include "base/dtype.h"
#include "base/error.h"
#include "base/paging.h"
#include "ir/nested.h"
#include "ir/quantised.h"
#include "ir/rewrite.h"
#include "ir/traits.h"
#include "passes/fold.h"
#include "passes/hazards.h"
#include "passes/match.h"

namespace ingot::passes {
namespace {

constexpr float kLargestBrainFloat = 0x1.FEp127F;
constexpr std::int64_t kMostNarrowTerms = 16;

/// Where operands differ, the last of these wins.
enum class Width : std::uint8_t {
  tiny,    ///< A constant that is all below float16's normal numbers. That matters in a factor or an epsilon.
  either,  ///< Float32 that no contraction has touched yet, such as an input.
  narrow,
  sums,  ///< Those of a quantised product, which are in range only once they are scaled.
  wide,  ///< May pass the range on its way, as a sum of squares does. A contraction still narrows it.
  huge,  ///< Holds a constant that is past the range.
};

DType narrow_type(Precision precision) { return precision == Precision::bf16 ? DType::bfloat16 : DType::float16; }

Width width_of(const Tensor& tensor, DType type, float factor = 1) {
  float largest = 0;
  for (const float element : std::span(tensor.data<float>(), tensor.size())) {
    const float size = std::abs(element) * factor;
    if (size > largest && !std::isinf(size)) largest = size;
  }
  release_pages(tensor.data(), tensor.bytes());
  if (type == DType::bfloat16) return largest > kLargestBrainFloat ? Width::huge : Width::either;
  if (largest > kLargestHalf) return Width::huge;
  return largest != 0 && largest < kSmallestNormalHalf ? Width::tiny : Width::either;
}

bool is_single(const Node& node) { return !node.results.empty() && node.results[0].element == DType::float32; }

bool is_any(const Node& node, std::initializer_list<Fn> functions) {
  return std::any_of(functions.begin(), functions.end(), [&](Fn function) { return node.is(function); });
}

bool may_grow(const Node& node) {
  if (const auto* reduce = node.as<op::Reduce>()) {
    return reduce->reduction == ir::Reduction::sum || reduce->reduction == ir::Reduction::product;
  }
  if (const auto* pool = node.as<op::WindowReduce>()) {
    return pool->reduction == ir::Reduction::sum && element_count(pool->window.size) > kMostNarrowTerms;
  }
  if (const auto* scatter = node.as<op::Scatter>()) return scatter->combine == Fn::add || scatter->combine == Fn::mul;
  if (node.is(Fn::cast)) return size_of(node.inputs[0].element()) > 1;
  return node.is<op::Cumulative>() || node.is<op::Recurrent>() ||
         is_any(node, {Fn::exp, Fn::expm1, Fn::pow, Fn::sinh, Fn::cosh}) ||
         (node.is(Fn::mul) && node.inputs[0] == node.inputs[1]);
}

// A table of embeddings is as large as a product's weights. One of whole numbers holds labels, which must stay exact.
bool is_embedding(const Node& node) {
  if (!node.is<op::Gather>() || node.inputs[0].rank() != 2 || node.inputs[1].constant() != nullptr) return false;
  const Tensor* table = node.inputs[0].constant();
  return table != nullptr && std::any_of(table->data<float>(), table->data<float>() + table->size(),
                                         [](float element) { return element != std::trunc(element); });
}

bool is_bounded(const Node& node) {
  const auto* softmax = node.as<op::Softmax>();
  return node.is<op::Norm>() || (softmax != nullptr && !softmax->log) ||
         is_any(node, {Fn::sigmoid, Fn::tanh, Fn::erf, Fn::sin, Fn::cos, Fn::atan, Fn::sign});
}

ir::Op with_tf32(ir::Op op) {
  if (ir::is_quantised(op)) return op;
  std::visit(
      [](auto& alternative) {
        if constexpr (requires { alternative.tf32; }) alternative.tf32 = true;
      },
      op);
  return op;
}

/// By value id, the results of Maps that lead only to being quantised. They are never stored, so need no rounding.
std::vector<bool> values_before_quantising(const Graph& graph) {
  std::vector<int> others = count_readers(graph);
  std::vector<bool> leads_there(graph.value_count());
  for (const Node* each : std::views::reverse(graph.nodes())) {
    const Node& node = *each;
    if (!node.is<op::Map>() || (!node.is(Fn::quantize) && others[node.first_value] > 0)) continue;
    leads_there[node.first_value] = true;
    for (const Value input : node.inputs) --others[input.id()];
  }
  return leads_there;
}

class Narrower {
 public:
  Narrower(const Graph& graph, DType type, const Hazards& hazards)
      : type_(type),
        hazards_(hazards),
        widths_(graph.value_count(), Width::either),
        scores_(graph.value_count()),
        is_requantised_(values_before_quantising(graph)) {
    for (const Node* node : std::views::reverse(graph.nodes())) {
      const bool keeps_masks =
          ir::is_view(node->op) || is_any(*node, {Fn::add, Fn::sub, Fn::mul, Fn::div, Fn::select, Fn::max, Fn::min});
      if (!node->is<op::Softmax>() && !(keeps_masks && scores_[node->first_value])) continue;
      for (const Value input : node->inputs) scores_[input.id()] = true;
    }
  }

  Value operator()(const Site& site) {
    const Node& old = site.old;
    Width& width = widths_[old.first_value];
    if ((ir::is_quantised(old.op) && old.inputs.size() == 2) || has_sums(old)) return unscaled(site, width);
    if (old.results[0].element != DType::float32) return {};
    if (const auto* constant = old.as<op::Constant>()) {
      width = width_of(constant->value, type_);
      return {};
    }
    if (is_product(old)) return contraction(site, width);

    if (ir::is_view(old.op)) {
      width = widths_[old.inputs[0].id()];
      return width == Width::narrow ? in_half(site, 1) : Value();
    }

    bool meets_narrow = false;
    bool meets_far_constant = false;
    for (const Value input : old.inputs) {
      const Width given = widths_[input.id()];
      const bool is_lost =
          given == Width::tiny && (input.size() == 1 || ir::uniform_value(input) || is_any(old, {Fn::mul, Fn::div}));
      width = std::max(width, is_lost ? Width::wide : given);
      meets_narrow = meets_narrow || given == Width::narrow;
      meets_far_constant = meets_far_constant || is_lost || given == Width::huge;
    }
    if (meets_narrow && meets_far_constant) stay_wide(site, far_constant());
    if (is_requantised_[old.first_value]) width = std::max(width, Width::wide);
    if (may_grow(old) || adds_a_mask(old)) {
      if (width == Width::narrow)
        stay_wide(site, may_grow(old) ? "sums, squares and powers can grow without bound" : "it adds a mask");
      width = std::max(width, Width::wide);
    }
    if (width == Width::either && is_embedding(old)) width = Width::narrow;
    if (width == Width::narrow && !avoids(hazards_.of(old), site, width)) return in_half(site, site.inputs.size());
    if (width != Width::either && is_bounded(old)) width = Width::either;
    return {};
  }

 private:
  static void stay_wide(const Site& site, const std::string& reason) {
    site.remark("stays in float32, since " + reason);
  }

  std::string far_constant() const {
    return fmt::format("it depends on a constant that is outside the range of {}", ingot::name_of(type_));
  }

  static bool avoids(const std::optional<Hazard>& hazard, const Site& site, Width& width) {
    if (!hazard) return false;
    stay_wide(site, hazard->reason);
    width = Width::wide;
    return true;
  }

  bool has_sums(const Node& old) const { return old.is<op::Map>() && widths_[old.inputs[0].id()] == Width::sums; }

  Value unscaled(const Site& site, Width& width) const {
    const bool is_scaled = site.old.is(Fn::mul) && site.old.results[0].element == DType::float32;
    width = !is_scaled ? Width::sums : is_requantised_[site.old.first_value] ? Width::wide : Width::narrow;
    if (width != Width::narrow || avoids(hazards_.of_result(site.old), site, width)) return {};
    return ir::cast(ir::cast(site.kept(), type_), DType::float32);
  }

  // A mask that the caller gives may hold float32's lowest number.
  bool adds_a_mask(const Node& old) const {
    return is_any(old, {Fn::add, Fn::sub}) && scores_[old.first_value] &&
           std::any_of(old.inputs.begin(), old.inputs.end(), [&](Value input) {
             return widths_[input.id()] == Width::either && input.constant() == nullptr;
           });
  }

  /// Whether `input` is the scales of compressed weights that they take past the range.
  bool expands_past_range(const Node& old, Value input) const {
    if (!ir::has_compressed_weights(old) || input != old.inputs[2] || input.constant() == nullptr) return false;
    const float largest_code = std::ldexp(1.0F, bits_of(old.inputs[1].element()));
    return input.element() == DType::float32 && width_of(*input.constant(), type_, largest_code) == Width::huge;
  }

  // The bias of attention stays as it is, since masks hold float32's lowest number.
  Value contraction(const Site& site, Width& width) const {
    const std::size_t count = std::min<std::size_t>(site.inputs.size(), 3);
    for (const Value input : std::span(site.old.inputs).first(count)) {
      const Width given = widths_[input.id()];
      if (given != Width::huge && given != Width::tiny && !expands_past_range(site.old, input)) continue;
      stay_wide(site, far_constant());
      width = Width::wide;
      return {};
    }
    if (const std::optional<Hazard> hazard = hazards_.of(site.old); avoids(hazard, site, width)) {
      return hazard->is_of_range ? ir::build(site.graph, with_tf32(site.old.op), site.inputs)[0] : Value();
    }
    width = Width::narrow;
    return in_half(site, count);
  }

  Value in_half(const Site& site, std::size_t count) const {
    Values operands = site.inputs;
    for (Value& operand : std::span(operands).first(count)) {
      if (operand.element() == DType::float32) operand = narrowed(site, operand);
    }
    return ir::cast(ir::build(site.graph, site.old.op, operands)[0], DType::float32);
  }

  Value narrowed(const Site& site, Value value) const {
    if (const Value source = argument_of(value, Fn::cast); source && source.element() == type_) return source;
    const Value narrow = ir::cast(value, type_);
    return value.constant() != nullptr ? folded(narrow, site.context.evaluator) : narrow;
  }

  DType type_;
  const Hazards& hazards_;
  std::vector<Width> widths_;  // By the old graph's value ids.
  std::vector<bool> scores_;   // Likewise: what a softmax reads, also through arithmetic.
  std::vector<bool> is_requantised_;
};

}  // namespace

bool needs_ranges(const Graph& graph, Precision precision) {
  if (precision == Precision::fp32 || precision == Precision::tf32) return false;
  return std::any_of(graph.nodes().begin(), graph.nodes().end(), [&](const Node* node) {
    const std::vector<ir::Subgraph> inner = ir::subgraphs_of(node->op);
    if (std::any_of(inner.begin(), inner.end(), [&](const auto& each) { return needs_ranges(*each, precision); })) {
      return true;
    }
    if (precision == Precision::bf16) return is_periodic(*node);
    return ir::is_quantised(node->op) || (is_single(*node) && (is_product(*node) || is_embedding(*node)));
  });
}

Graph lower_precision(const Graph& graph, Context& context, const Ranges& ranges,
                      const std::set<std::string>& kept_nodes) {
  if (context.precision != Precision::tf32) {
    const DType type = narrow_type(context.precision);
    const Hazards hazards(graph, type, ranges, kept_nodes);
    return apply(graph, context, Narrower(graph, type, hazards));
  }
  return ir::rewrite(graph, [&](Graph& into, const Node& old, const Values& inputs) {
    return is_single(old) && is_product(old) && !kept_name(old, kept_nodes) ? ir::build(into, with_tf32(old.op), inputs)
                                                                            : Values{};
  });
}

}  // namespace ingot::passes
