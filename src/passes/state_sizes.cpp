// The sizes of the states. Exporters often give a state's axes names of their own, so what the model requires of
// an axis counts as much as its name.
#include <algorithm>
#include <optional>
#include <set>

#include "base/error.h"
#include "ir/nested.h"
#include "passes/state.h"

namespace ingot::passes {
namespace {

std::vector<Symbol> symbols_in(const Dim& dim) {
  std::vector<Symbol> symbols;
  dim.collect_symbols(symbols);
  return symbols;
}

bool mentions(const Dim& dim, const Dim& symbol) {
  const std::vector<Symbol> symbols = symbols_in(dim);
  return std::any_of(symbols.begin(), symbols.end(), [&](const Symbol& x) { return x.name == symbol.symbol()->name; });
}

class FirstSizes {
 public:
  FirstSizes(const ir::Graph& graph, const std::vector<Feedback>& pairs) {
    for (const ir::Value input : graph.inputs()) {
      const auto is_it = [&](const Feedback& pair) { return pair.input == input.as<ir::op::Input>()->name; };
      if (std::any_of(pairs.begin(), pairs.end(), is_it)) continue;
      for (const Dim& dim : input.shape()) dim.collect_symbols(given_);
    }
    collect_equalities(graph);
  }

  /// For an axis that a step takes as `taken` and gives as `next`. Nothing if the model does not say.
  std::optional<Dim> of(const Dim& taken, const Dim& next) const {
    if (is_given(taken)) return taken;
    if (next != taken && mentions(next, taken) && !mentions(next - taken, taken)) return 0;
    std::set<std::string> seen;
    if (std::optional<Dim> required = required_of(taken, seen)) return required;
    if (is_given(next)) return next;
    for (const Symbol& symbol : given_) {
      if (next == broadcast(taken, Dim(symbol)) || next == broadcast(Dim(symbol), taken)) return Dim(symbol);
    }
    if (next != taken && mentions(next, taken)) return 0;  // A window that fills.
    return std::nullopt;
  }

 private:
  void collect_equalities(const ir::Graph& graph) {
    for (const Check& check : graph.checks) {
      if (check.relation == Check::Relation::at_most) continue;
      equalities_.emplace_back(check.left, check.right);
      equalities_.emplace_back(check.right, check.left);
    }
    for (const ir::Node* node : graph.nodes()) {
      for (const ir::Subgraph& inner : ir::subgraphs_of(node->op)) collect_equalities(*inner);
    }
  }

  bool is_given(const Dim& dim) const {
    const std::vector<Symbol> symbols = symbols_in(dim);
    return std::all_of(symbols.begin(), symbols.end(), [&](const Symbol& symbol) {
      return std::any_of(given_.begin(), given_.end(), [&](const Symbol& other) { return other.name == symbol.name; });
    });
  }

  std::optional<Dim> required_of(const Dim& dim, std::set<std::string>& seen) const {
    if (is_given(dim)) return dim;
    if (dim.symbol() == nullptr || !seen.insert(dim.symbol()->name).second) return std::nullopt;
    for (const auto& [one, other] : equalities_) {
      if (std::optional<Dim> required = one == dim ? required_of(other, seen) : std::nullopt) return required;
    }
    return std::nullopt;
  }

  std::vector<Symbol> given_;  // Those that the other inputs bind.
  std::vector<std::pair<Dim, Dim>> equalities_;
};

Dim settled(const Dim& taken, const std::map<std::string, Dim>& sizes, const std::string& input) {
  const Symbol* symbol = taken.symbol();
  if (symbol == nullptr) return taken;
  const auto known = sizes.find(symbol->name);
  if (known == sizes.end()) {
    if (symbol->most != kUnbounded) return symbol->least;
    fail(ErrorCode::invalid_argument,
         R"(nothing says how large "{0}" is at first in the state "{1}"; fix it, as in )"
         "--shape {0}=1, or give it a range, whose least it starts at",
         symbol->name, input);
  }
  if (known->second == 0 && symbol->least > 0) {
    fail(ErrorCode::invalid_argument,
         R"(the state "{}" starts empty, so the range of "{}" must start at 0, as in --shape {}=0..{}..{})", input,
         symbol->name, symbol->name, symbol->usual, symbol->most);
  }
  return known->second;
}

}  // namespace

void set_first_shapes(const ir::Graph& graph, std::vector<Feedback>& pairs) {
  const FirstSizes first(graph, pairs);
  std::map<std::string, Dim> sizes;
  for (const Feedback& pair : pairs) {
    const ir::Value input = input_named(graph, pair.input);
    const ir::Value output = output_named(graph, pair.output);
    for (std::int64_t axis = 0; axis < input.rank(); ++axis) {
      const Symbol* symbol = input.dim(axis).symbol();
      if (symbol == nullptr || sizes.contains(symbol->name)) continue;
      if (const std::optional<Dim> size = first.of(input.dim(axis), output.dim(axis)))
        sizes.emplace(symbol->name, *size);
    }
  }
  for (Feedback& pair : pairs) {
    for (const Dim& dim : input_named(graph, pair.input).shape()) pair.first.push_back(settled(dim, sizes, pair.input));
  }
}

void equate_growing_axes(ir::Graph& graph, const std::vector<Feedback>& pairs) {
  std::map<std::string, Dim> by_growth;
  for (const Feedback& pair : pairs) {
    const ir::Value input = input_named(graph, pair.input);
    const ir::Value output = output_named(graph, pair.output);
    for (std::int64_t axis = 0; axis < input.rank(); ++axis) {
      const Dim& taken = input.dim(axis);
      if (taken.is_constant() || pair.first[axis] != 0) continue;
      const Dim& first = by_growth.try_emplace((output.dim(axis) - taken).to_string(), taken).first->second;
      graph.require(taken, Check::Relation::equal, first, "states that grow alike must be equally long");
    }
  }
}

}  // namespace ingot::passes
