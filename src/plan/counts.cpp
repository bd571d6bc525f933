#include "plan/counts.h"

#include <algorithm>

namespace ingot::plan {
namespace {

// Past this, the memory and the idle blocks for a bound that is seldom reached cost more than a stop.
constexpr std::int64_t kMostElements = std::int64_t{1} << 24;

void add_names(const Dim& dim, SymbolNames& names) {
  std::vector<Symbol> symbols;
  dim.collect_symbols(symbols);
  for (const Symbol& symbol : symbols) names.insert(symbol.name);
}

}  // namespace

CountPolicy::CountPolicy(const ir::Graph& graph) {
  for (const Check& check : graph.checks) {
    add_names(check.left, checked_);
    add_names(check.right, checked_);
  }
  for (const ir::Node* node : graph.nodes()) {
    if (node->is<ir::op::PackedAttention>()) add_names(node->inputs[0].dim(1), tokens_);
  }
}

bool CountPolicy::may_stay(const ir::Node& read_dim) const {
  const auto& read = *read_dim.as<ir::op::ReadDim>();
  return read.is_count && !checked_.contains(read.symbol.symbol()->name) && !read_dim.inputs[0].node().inputs.empty();
}

bool CountPolicy::allows(const ir::Node& node, const SymbolNames& counts, const Backend& backend) const {
  const bool are_tokens = std::includes(tokens_.begin(), tokens_.end(), counts.begin(), counts.end());
  const auto fits = [&](const ir::Type& type) {
    if (!mentions(type.shape, counts)) return true;
    return (are_tokens || product(type.shape).most() <= kMostElements) &&
           std::all_of(type.shape.begin(), type.shape.end(), [&](const Dim& dim) { return never_falls(dim, counts); });
  };
  return std::all_of(node.results.begin(), node.results.end(), fits) && backend.reads_counts(node, counts);
}

}  // namespace ingot::plan
