// What the passes share. Most are one Rule, which sees each node with its operands already rewritten.
#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "ir/builder.h"
#include "passes/pipeline.h"

namespace ingot::passes {

using ir::Axes;
using ir::Fn;
using ir::Graph;
using ir::Node;
using ir::Value;
using ir::Values;
namespace op = ir::op;

struct Context {
  Precision precision;
  const ir::Evaluator& evaluator;
  std::set<std::string> remarks;
};

/// A node that is being rewritten.
class Site {
 public:
  Site(Graph& into, const Node& old, const Values& inputs, const std::vector<bool>& shared, Context& context)
      : graph(into), old(old), inputs(inputs), context(context), shared_(shared) {}

  /// Whether a value of the new graph has several readers, so that absorbing it into one would compute it twice.
  bool is_shared(Value value) const { return value.id() < shared_.size() && shared_[value.id()]; }
  /// The node as it is, on the new operands.
  Value kept() const { return ir::build(graph, old.op, inputs)[0]; }
  void remark(const std::string& sentence) const;

  Graph& graph;
  const Node& old;
  const Values& inputs;
  Context& context;

 private:
  const std::vector<bool>& shared_;
};

/// The node's replacement, of its type and shape, or nothing to keep it. Offered every node that has one result and
/// is neither an Input nor nested.
using Rule = std::function<Value(const Site&)>;

Graph apply(const Graph& graph, Context& context, const Rule& rule);

/// For each value id, how many operands and outputs it is.
std::vector<int> count_readers(const Graph& graph);

/// Changes how the outputs' sizes are written, so it is not for a graph inside a node.
Graph unify_sizes(const Graph& graph);
/// Must see the graph before its constants are folded.
Graph recognise_quantised(const Graph& graph, Context& context);
Graph shorten_quantising(const Graph& graph, Context& context);
Graph simplify(const Graph& graph, Context& context);
Graph recognise_functions(const Graph& graph, Context& context);
Graph recognise_attention(const Graph& graph, Context& context);
Graph sink_transposes(const Graph& graph, Context& context);
Graph drop_trivial_transposes(const Graph& graph, Context& context);
Graph fold_into_contractions(const Graph& graph, Context& context);
Graph cut_before_joining(const Graph& graph, Context& context);
Graph split_gates(const Graph& graph, Context& context);
Graph merge_projections(const Graph& graph, Context& context);
Graph compute_only_read_rows(const Graph& graph, Context& context);

}  // namespace ingot::passes
