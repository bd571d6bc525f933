// Products of one value with several weights, as for the queries, keys and values of attention, become one product.
// Only those that views alone read are merged: any other would lose the tail that it can fuse. For the same reason a
// product whose halves gate each other becomes two.
#include <algorithm>
#include <map>

#include "base/error.h"
#include "ir/traits.h"
#include "passes/fold.h"

namespace ingot::passes {
namespace {

struct Projection {
  const Node* product = nullptr;
  /// The Maps that take a quantised product's sums to numbers, each with no other operand than a vector of constants.
  std::vector<const Node*> scaling;
  const Node* bias = nullptr;  ///< The sum with one.

  const Node* last() const { return bias != nullptr ? bias : scaling.empty() ? product : scaling.back(); }
  const Tensor& weights() const { return *product->inputs[1].constant(); }
  const Tensor* scales() const { return product->inputs.size() > 2 ? product->inputs[2].constant() : nullptr; }
  std::int64_t width() const { return weights().shape()[1]; }
};

using Siblings = std::vector<Projection>;

/// The projections that only nodes of a kind read.
Siblings projections_read_by(const Graph& graph, const std::function<bool(const Node*)>& is_of_kind) {
  const auto users = ir::users_of(graph);
  const std::vector<int> readers = count_readers(graph);
  Siblings found;
  for (const Node* node : graph.nodes()) {
    if (!node->is<op::MatMul>() || node->inputs[1].constant() == nullptr || node->inputs[1].rank() != 2) continue;
    Projection projection{node};
    const auto next_map = [&]() -> const Node* {
      const std::size_t id = projection.last()->first_value;
      if (readers[id] != 1 || users[id].size() != 1 || !users[id][0]->is<op::Map>()) return nullptr;
      const Node* next = users[id][0];
      const Value other = next->inputs.back();
      const bool is_vector = other.constant() != nullptr && other.rank() > 0 && other.size() == projection.width() &&
                             other.dim(-1) == projection.width();
      const bool is_number = other.constant() != nullptr && other.size() == 1 && next->is(Fn::mul);
      return next->is(Fn::cast) || ((next->is(Fn::add) || next->is(Fn::mul)) && (is_vector || is_number)) ? next
                                                                                                          : nullptr;
    };
    for (const Node* next = next_map(); ir::is_quantised(node->op) && node->inputs.size() == 2 && next != nullptr;
         next = next_map()) {
      projection.scaling.push_back(next);
      if (next->is(Fn::mul)) break;
    }
    if (const Node* next = next_map(); next != nullptr && next->is(Fn::add)) projection.bias = next;
    const auto& after = users[projection.last()->first_value];
    if (std::ssize(after) == readers[projection.last()->first_value] &&
        std::all_of(after.begin(), after.end(), is_of_kind)) {
      found.push_back(projection);
    }
  }
  return found;
}

/// By their operand and by what is done to them.
std::map<std::string, Siblings> projections_by_kind(const Graph& graph) {
  const auto only_looks = [](const Node* user) { return ir::is_view(user->op) || user->is<op::Attention>(); };
  std::map<std::string, Siblings> found;
  for (const Projection& each : projections_read_by(graph, only_looks)) {
    std::string kind = fmt::format("{} {}", each.product->inputs[0].id(), ir::is_quantised(each.product->op));
    if (const Tensor* scales = each.scales()) {
      kind += fmt::format(" {} {} {}", name_of(each.weights().type()), scales->shape()[0],
                          each.width() / scales->shape()[1]);
    }
    for (const Node* node : each.scaling)
      kind += fmt::format(" {} {}", ir::name_of(node->op), name_of(node->results[0].element));
    found[kind].push_back(each);
  }
  std::erase_if(found, [](const auto& entry) { return entry.second.size() < 2; });
  return found;
}

/// The new graph's operand of the product that `site` ends.
Value operand_of(const Site& site) {
  Value value = site.inputs[0];
  for (const Node* node = &site.old; !node->is<op::MatMul>(); node = &node->inputs[0].node())
    value = value.node().inputs[0];
  return value;
}

Value merged_product(const Site& site, const Siblings& siblings) {
  const auto joined = [&](std::int64_t axis, const std::function<Value(const Projection&)>& part) {
    Values parts;
    for (const Projection& each : siblings) parts.push_back(part(each));
    return folded(ir::concat(parts, axis), site.context.evaluator);
  };
  const auto vector_in = [&](const Node& node, const Projection& each) {
    const Tensor& given = *node.inputs[1].constant();
    return ir::broadcast_to(ir::constant(site.graph, given.reshaped({given.size()})), {each.width()});
  };
  const Projection& first = siblings.front();
  const Value weights = joined(1, [&](const Projection& each) { return ir::constant(site.graph, each.weights()); });
  Values factors{operand_of(site), weights};
  if (first.scales() != nullptr) {
    factors.push_back(joined(1, [&](const Projection& each) { return ir::constant(site.graph, *each.scales()); }));
  }
  Value result = ir::build(site.graph, first.product->op, factors)[0];
  for (std::size_t step = 0; step < first.scaling.size(); ++step) {
    Values operands{result};
    if (!first.scaling[step]->is(Fn::cast)) {
      operands.push_back(joined(0, [&](const Projection& each) { return vector_in(*each.scaling[step], each); }));
    }
    result = ir::build(site.graph, first.scaling[step]->op, operands)[0];
  }
  if (std::none_of(siblings.begin(), siblings.end(), [](const Projection& each) { return each.bias; })) return result;
  return result + joined(0, [&](const Projection& each) {
           return each.bias != nullptr ? vector_in(*each.bias, each)
                                       : ir::broadcast_to(ir::scalar(site.graph, result.element(), 0), {each.width()});
         });
}

}  // namespace

Graph split_gates(const Graph& graph, Context& context) {
  const auto users = ir::users_of(graph);
  const auto is_mapped_half = [&](const Node* node) {
    const auto* slice = node->as<op::Slice>();
    if (slice == nullptr || slice->steps.back() != 1 || !slice->starts.back().is_constant()) return false;
    Shape doubled = node->results[0].shape;
    doubled.back() = doubled.back() * 2;
    const auto& after = users[node->first_value];
    return doubled == node->inputs[0].shape() && slice->steps == Ints(doubled.size(), 1) &&
           std::all_of(after.begin(), after.end(), [](const Node* user) { return user->is<op::Map>(); });
  };
  std::set<const Node*> halves;
  for (const Projection& each : projections_read_by(graph, is_mapped_half)) {
    if (const auto& after = users[each.last()->first_value]; after.size() == 2 && !ir::is_quantised(each.product->op))
      halves.insert(after.begin(), after.end());
  }
  return apply(graph, context, [&](const Site& site) {
    if (!halves.contains(&site.old)) return Value();
    const auto half = [&](Value whole) {
      const Dim& start = site.old.as<op::Slice>()->starts.back();
      return folded(ir::slice(whole, -1, start, site.old.result().dim(-1)), context.evaluator);
    };
    const Node& last = site.inputs[0].node();
    const Node& product = last.is<op::MatMul>() ? last : last.inputs[0].node();
    const Value result = ir::build(site.graph, product.op, {product.inputs[0], half(product.inputs[1])})[0];
    return &last == &product ? result : result + half(last.inputs[1]);
  });
}

Graph merge_projections(const Graph& graph, Context& context) {
  struct Share {
    const Siblings* siblings = nullptr;
    std::int64_t start = 0;
  };
  const std::map<std::string, Siblings> groups = projections_by_kind(graph);
  std::map<const Node*, Share> shares;
  for (const auto& [kind, siblings] : groups) {
    std::int64_t start = 0;
    for (const Projection& each : siblings) {
      shares[each.last()] = {&siblings, start};
      start += each.width();
    }
  }
  std::map<const Siblings*, Value> merged;
  return apply(graph, context, [&](const Site& site) {
    const auto share = shares.find(&site.old);
    if (share == shares.end()) return Value();
    Value& whole = merged[share->second.siblings];
    if (!whole) whole = merged_product(site, *share->second.siblings);
    return ir::slice(whole, -1, share->second.start, site.old.result().dim(-1));
  });
}

}  // namespace ingot::passes
