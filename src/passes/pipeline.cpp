#include "passes/pipeline.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/paging.h"
#include "ir/nested.h"
#include "ir/rewrite.h"
#include "ir/weights.h"
#include "passes/precision.h"

namespace ingot::passes {
namespace {

constexpr std::array<std::string_view, 6> kPrecisionNames{"fp32", "tf32", "fp16", "bf16", "int8", "fp8"};

struct Pass {
  const char* doing;
  Graph (*run)(const Graph&, Context&);
};

/// Keeps a weight from being in memory in two forms at once. A heavy model's is in neither.
class FrugalEvaluator final : public ir::Evaluator {
 public:
  FrugalEvaluator(const ir::Evaluator& inner, bool is_heavy) : inner_(inner), is_heavy_(is_heavy) {}

  std::vector<Tensor> evaluate(const Node& node, const std::vector<Tensor>& inputs,
                               const Bindings& bindings) const override {
    std::vector<Tensor> results = inner_.evaluate(node, inputs, bindings);
    for (Tensor& result : results) {
      if (is_heavy_) result = moved_to_disk(result);
    }
    for (const Tensor& input : inputs) release_spent_pages(input.data(), input.bytes());
    return results;
  }

 private:
  const ir::Evaluator& inner_;
  bool is_heavy_;
};

// Patterns are recognised while they still stand as the exporter wrote them, before transposes move through them.
constexpr std::array kPasses{
    Pass{"recognising quantised products", recognise_quantised},
    Pass{"simplifying", simplify},
    Pass{"recognising functions", recognise_functions},
    Pass{"recognising attention", recognise_attention},
    Pass{"sinking transposes", sink_transposes},
    Pass{"dropping transposes", drop_trivial_transposes},
    Pass{"simplifying", simplify},
    Pass{"cutting joined tensors", cut_before_joining},
    Pass{"folding into weights", fold_into_contractions},
    Pass{"shortening quantisers", shorten_quantising},
    Pass{"splitting gates", split_gates},
    Pass{"merging projections", merge_projections},
    Pass{"dropping rows that are not read", compute_only_read_rows},
};

Graph while_doing(const char* doing, const std::function<Graph()>& work) {
  try {
    return work();
  } catch (const Error& error) {
    rethrow_in(fmt::format("while {}", doing), error);
  }
}

Graph with_subgraphs(const Graph& graph, const std::function<Graph(const Graph&)>& change) {
  return ir::rewrite(graph, [&](Graph& into, const Node& old, const Values& inputs) {
    return ir::build_with_subgraphs(into, old.op, inputs, change);
  });
}

Graph run_passes(const Graph& graph, Context& context) {
  Graph result = ir::without_dead_nodes(graph);
  for (const Pass& pass : kPasses) result = while_doing(pass.doing, [&] { return pass.run(result, context); });
  const auto is_nested = [](const Node* node) { return ir::is_nested(node->op); };
  if (std::none_of(result.nodes().begin(), result.nodes().end(), is_nested)) return result;
  return while_doing("optimising inner graphs", [&] {
    return with_subgraphs(result, [&](const Graph& inner) { return run_passes(inner, context); });
  });
}

Graph finish(const Graph& graph, Context& context, const Ranges& ranges, const Guidance& guidance) {
  Graph result = while_doing("lowering the precision", [&] {
    if (context.precision == Precision::fp32) return simplify(graph, context);
    return simplify(lower_precision(graph, context, ranges, guidance.kept_nodes), context);
  });
  return with_subgraphs(result, [&](const Graph& inner) { return finish(inner, context, ranges, guidance); });
}

}  // namespace

Precision parse_precision(std::string_view name) {
  for (std::size_t index = 0; index < kPrecisionNames.size(); ++index) {
    if (kPrecisionNames[index] == name) return static_cast<Precision>(index);
  }
  fail(ErrorCode::invalid_argument, "there is no precision \"{}\"; choose fp32, tf32, fp16, bf16, int8 or fp8", name);
}

std::string_view name_of(Precision precision) { return kPrecisionNames.at(static_cast<std::size_t>(precision)); }

Optimised optimise(const Graph& graph, Precision precision, const ir::Evaluator& evaluator, const Log& log,
                   const Guidance& guidance) {
  log.progress(fmt::format("optimising {} nodes", graph.nodes().size()));
  const FrugalEvaluator frugal(evaluator, ir::constant_bytes(graph) >= kHeavyModelBytes);
  Context context{precision, frugal};
  const Graph wide = run_passes(unify_sizes(graph), context);
  const bool probes = guidance.runner && needs_ranges(wide, precision);
  Graph result = finish(wide, context, probes ? Ranges(wide, guidance, context, log) : Ranges(), guidance);
  return {std::move(result), {context.remarks.begin(), context.remarks.end()}};
}

}  // namespace ingot::passes
