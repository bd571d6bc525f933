// Gives one name to sizes that the model's checks require to be equal. Exporters name each cache's length apart, and
// positions that are cut from a mask have a length of their own. No pattern matches across two such names.
#include <algorithm>
#include <map>
#include <optional>

#include "ir/attributes.h"
#include "ir/nested.h"
#include "ir/rewrite.h"
#include "passes/pass.h"
#include "shape/substitute.h"

namespace ingot::passes {
namespace {

class Unifier {
 public:
  explicit Unifier(const Graph& graph) {
    for (const Value input : graph.inputs()) {
      for (const Dim& dim : input.shape()) dim.collect_symbols(given_);
      if (input.rank() > 1) batches_.push_back(input.dim(0));
    }
    std::vector<Check> pending = graph.checks;
    std::erase_if(pending, [&](const Check& check) {
      return check.relation != Check::Relation::equal || !is_given(check.left) || !is_given(check.right);
    });
    for (bool has_found = true; has_found;) {
      has_found = false;
      for (Check& check : pending) {
        const std::optional<Substitution> found = solve(check.left - check.right);
        if (!found) continue;
        has_found = true;
        substitutions_.push_back(*found);
        checks_.push_back({found->from, Check::Relation::equal, found->to, check.reason});
        for (Check& other : pending) {
          other.left = substituted(other.left, *found);
          other.right = substituted(other.right, *found);
        }
      }
    }
  }

  /// The equalities that it relies on.
  const std::vector<Check>& checks() const { return checks_; }

  Shape unified(Shape dims) {
    for (Dim& dim : dims) {
      if (dim.is_constant()) continue;
      const auto [known, is_new] = unified_.try_emplace(dim.to_string(), dim);
      for (const Substitution& each : is_new ? std::span(substitutions_) : std::span<Substitution>()) {
        known->second = substituted(known->second, each);
      }
      dim = known->second;
    }
    return dims;
  }

  ir::Op unified(const ir::Op& op) {
    std::vector<ir::Attribute> attributes = ir::attributes_of(op);
    for (ir::Attribute& attribute : attributes) {
      if (Shape* dims = std::get_if<Shape>(&attribute.value)) *dims = unified(*dims);
    }
    return ir::make_op(ir::name_of(op), attributes);
  }

 private:
  // A check on those alone is tested before any work.
  bool is_given(const Dim& dim) const {
    std::vector<Symbol> symbols = given_;
    dim.collect_symbols(symbols);
    return symbols.size() == given_.size();
  }

  /// Whether `difference` is 0 only if the two sides are equal, or the batch is empty.
  bool forces(const Dim& difference, const Substitution& candidate) const {
    const std::optional<Dim> factor = exact_div(difference, candidate.from - candidate.to);
    if (!factor || factor->is_constant()) return factor.has_value();
    return std::any_of(batches_.begin(), batches_.end(), [&](const Dim& batch) {
      const std::optional<Dim> rest = batch.is_constant() ? std::nullopt : exact_div(*factor, batch);
      return rest && rest->is_constant();
    });
  }

  std::optional<Substitution> solve(const Dim& difference) const {
    if (difference.is_constant()) return std::nullopt;
    std::vector<Substitution> candidates = simpler_factors(difference);
    // The earlier name stays, unless only the later one has a range.
    std::vector<Symbol> symbols;
    difference.collect_symbols(symbols);
    std::sort(symbols.begin(), symbols.end(),
              [&](const Symbol& a, const Symbol& b) { return rank_of(a) < rank_of(b); });
    for (std::size_t later = 1; later < symbols.size(); ++later) {
      for (const Symbol& earlier : std::span(symbols).first(later))
        candidates.push_back({Dim(symbols[later]), Dim(earlier)});
    }
    const auto found = std::find_if(candidates.begin(), candidates.end(),
                                    [&](const Substitution& candidate) { return forces(difference, candidate); });
    return found == candidates.end() ? std::nullopt : std::optional(*found);
  }

  std::pair<bool, std::ptrdiff_t> rank_of(const Symbol& symbol) const {
    const auto is_it = [&](const Symbol& other) { return other.name == symbol.name; };
    return {symbol.most == kUnbounded, std::find_if(given_.begin(), given_.end(), is_it) - given_.begin()};
  }

  std::vector<Symbol> given_;  // By the inputs, in their order.
  Shape batches_;
  std::vector<Substitution> substitutions_;  // Each applies to what the earlier ones leave.
  std::vector<Check> checks_;
  std::map<std::string, Dim> unified_;
};

Graph with_unified_sizes(const Graph& graph) {
  Unifier unifier(graph);
  if (unifier.checks().empty()) return ir::without_dead_nodes(graph);
  Graph result = ir::rewrite(graph, [&](Graph& into, const Node& old, const Values& inputs) -> Values {
    if (old.is<op::Constant>() || old.is<op::ReadDim>()) return {};
    if (!old.is<op::Input>()) return ir::build(into, unifier.unified(old.op), inputs);
    const Value input = ir::build(into, old.op, inputs)[0];
    return {ir::reshape(input, unifier.unified(input.shape()))};
  });
  // Whatever the builder asked for follows from these.
  result.checks = graph.checks;
  result.checks.insert(result.checks.end(), unifier.checks().begin(), unifier.checks().end());
  return result;
}

}  // namespace

Graph unify_sizes(const Graph& graph) {
  // The types of the graphs inside a node are fixed.
  const auto is_nested = [](const Node* node) { return ir::is_nested(node->op); };
  if (std::any_of(graph.nodes().begin(), graph.nodes().end(), is_nested)) return ir::without_dead_nodes(graph);
  try {
    return with_unified_sizes(graph);
  } catch (const Error&) {
    // The checks contradict each other, which a run reports with its sizes, or a formula outgrew the algebra's limits.
    return ir::without_dead_nodes(graph);
  }
}

}  // namespace ingot::passes
