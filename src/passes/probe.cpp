// Each value is reduced to one number as soon as it is made, so a probe holds no more in memory than a run does.
#include "passes/probe.h"

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "ir/nested.h"
#include "ir/rewrite.h"
#include "ir/traits.h"

namespace ingot::passes {
namespace {

constexpr double kNotMet = -1;
// A loop need not end on made-up data.
constexpr double kMostSeededPasses = 256;

bool is_measured(Value value) {
  return value.element() == DType::float32 && value.constant() == nullptr && !ir::is_view(value.node().op);
}

/// In the order of a gauged graph's numbers.
Values measured_in(const Graph& graph) {
  Values measured;
  for (const Node* node : graph.nodes()) {
    for (const ir::Subgraph& inner : ir::subgraphs_of(node->op)) {
      const Values more = measured_in(*inner);
      measured.insert(measured.end(), more.begin(), more.end());
    }
    for (int index = 0; index < std::ssize(node->results); ++index) {
      if (is_measured(node->result(index))) measured.push_back(node->result(index));
    }
  }
  return measured;
}

std::int64_t count_measured(const Graph& graph) { return std::ssize(measured_in(graph)); }

// Row by row first, which threads can share.
Value magnitude_of(Value value) {
  const Value size = ir::abs(value);
  Value largest = ir::select(ir::less(size, std::numeric_limits<double>::infinity()), size, kNotMet);
  if (value.rank() > 1) largest = ir::reduce(largest, ir::Reduction::max, {value.rank() - 1});
  if (value.rank() > 0) largest = ir::reduce(largest, ir::Reduction::max, ir::axes_from(0, value.rank()));
  return ir::reshape(largest, {1});
}

/// Copies a graph, and gives it a vector of its values' magnitudes.
class Gauge {
 public:
  /// For a loop's body, `carried` is how many states it has. The vector becomes one more.
  Gauge(const Graph& old, bool limits_loops, std::optional<std::int64_t> carried = {})
      : old_(old), limits_loops_(limits_loops), values_(old.value_count()) {
    graph_.checks = old.checks;
    graph_.sources = old.sources;
    for (const Value input : old.inputs()) {
      values_[input.id()] = graph_.append(input.node().op, {}).result();
      if (carried && std::ssize(graph_.inputs()) == 1 + *carried) {
        so_far_ = ir::input(graph_, "magnitudes", DType::float32, {count_measured(old)});
      }
    }
    for (const Node* node : old.nodes()) {
      graph_.current_origins = node->origins;
      if (!node->is<op::Input>()) copy(*node);
      for (int index = 0; index < std::ssize(node->results); ++index) {
        if (is_measured(node->result(index))) parts_.push_back(magnitude_of(values_[node->first_value + index]));
      }
    }
  }

  Graph alone() {
    graph_.add_output("magnitudes", ir::concat(parts_, 0));
    return ir::without_dead_nodes(graph_);
  }

  /// With room before and after for another branch's numbers, and at that place among the outputs.
  ir::Subgraph inner(std::size_t place, std::int64_t before = 0, std::int64_t after = 0) {
    if (before > 0) parts_.insert(parts_.begin(), none_met(before));
    if (after > 0) parts_.push_back(none_met(after));
    const Value all = ir::concat(parts_, 0);
    for (std::size_t index = 0; index <= old_.outputs().size(); ++index) {
      if (index == place) graph_.add_output("magnitudes", so_far_ ? ir::max(so_far_, all) : all);
      if (index < old_.outputs().size()) {
        graph_.add_output(old_.outputs()[index].name, values_[old_.outputs()[index].value.id()]);
      }
    }
    return std::make_shared<const Graph>(std::move(graph_));
  }

 private:
  Value none_met(std::int64_t count) {
    return ir::constant(graph_, tensor_of_floats(DType::float32, {count}, std::vector(count, kNotMet)));
  }

  void copy(const Node& node) {
    ir::Op op = node.op;
    Values operands;
    for (const Value input : node.inputs) operands.push_back(values_[input.id()]);
    std::int64_t count = 0;
    for (const ir::Subgraph& inner : ir::subgraphs_of(op)) count += count_measured(*inner);
    std::size_t place = node.results.size();
    const auto declare = [&](ir::Declared& results) {
      std::vector<ir::Type> types = results.types();
      types.insert(types.begin() + static_cast<std::ptrdiff_t>(place), {DType::float32, {count}});
      results = {types, results.fresh};
    };
    if (auto* branch = std::get_if<op::If>(&op); branch != nullptr && count > 0) {
      const std::int64_t first = count_measured(*branch->then_graph);
      branch->then_graph = Gauge(*branch->then_graph, limits_loops_).inner(place, 0, count - first);
      branch->else_graph = Gauge(*branch->else_graph, limits_loops_).inner(place, first, 0);
      declare(branch->results);
    }
    auto* loop = std::get_if<op::Loop>(&op);
    if (loop != nullptr && limits_loops_ && !has_known_passes(node)) {
      operands[0] = ir::min(operands[0], kMostSeededPasses);
    }
    if (loop != nullptr && count > 0) {
      place = loop->carried;
      loop->body = Gauge(*loop->body, limits_loops_, loop->carried).inner(1 + place);
      operands.insert(operands.begin() + 2 + loop->carried++, none_met(count));
      declare(loop->results);
    }
    const Node& added = graph_.append(std::move(op), std::move(operands));
    for (std::size_t index = 0; index < node.results.size(); ++index) {
      values_[node.first_value + index] = added.result(static_cast<int>(index < place ? index : index + 1));
    }
    if (count > 0) parts_.push_back(added.result(static_cast<int>(place)));
  }

  static bool has_known_passes(const Node& node) {
    const auto& loop = *node.as<op::Loop>();
    const Shape& fresh = loop.results.fresh;
    return std::ssize(node.results) > loop.carried &&
           std::find(fresh.begin(), fresh.end(), node.results.back().shape[0]) == fresh.end();
  }

  const Graph& old_;
  bool limits_loops_;
  Graph graph_;
  Values values_;  // By the old graph's ids.
  Values parts_;
  Value so_far_;
};

}  // namespace

Ranges::Ranges(const Graph& graph, const Guidance& guidance, Context& context, const Log& log)
    : are_seeded_(guidance.samples.empty()) {
  log.progress(fmt::format("probing the ranges of values {}", source()));
  std::string cause;
  try {
    if (!are_seeded_) {
      measure(graph, guidance.samples, guidance.runner);
    } else if (guidance.can_seed) {
      measure_seeded(graph, guidance.runner);
    } else {
      cause = "strings, sequences and tensors of no fixed rank are never made up";
    }
  } catch (const Error& error) {
    cause = error.what();
  } catch (const std::bad_alloc&) {
    cause = "the host ran out of memory";
  }
  const std::vector<const Node*> unreached = unreached_products(graph);
  if (cause.empty() && unreached.empty()) return;
  const std::string others = unreached.size() > 1 ? fmt::format(" or {} other products", unreached.size() - 1) : "";
  const std::string sentence =
      fmt::format("{}, so an overflow may go unseen; give {}samples with --calibrate, and check with `ingot verify`",
                  cause.empty() ? fmt::format("the probe of ranges {} reached no finite result of {}{}", source(),
                                              graph.describe(unreached[0]->origins), others)
                                : fmt::format("the probe of ranges failed ({})", cause),
                  are_seeded_ ? "" : "other ");
  log.notice(sentence);
  context.remarks.insert(sentence);
}

void Ranges::measure(const Graph& graph, std::span<const ir::Sample> samples, const ir::Runner& runner) {
  const Values measured = measured_in(graph);
  if (measured.empty()) return;
  runner(Gauge(graph, are_seeded_).alone(), samples, [&](std::size_t /*sample*/, const std::vector<Tensor>& outputs) {
    for (std::size_t index = 0; index < measured.size(); ++index)
      note(measured[index], outputs[0].data<float>()[index]);
  });
}

void Ranges::measure_seeded(const Graph& graph, const ir::Runner& runner) {
  const std::optional<FewerItems> fewer = with_fewer_items(graph);
  const Graph& run = fewer ? fewer->graph : graph;
  std::exception_ptr failure;
  bool has_run = false;
  for (const Seed seed : {Seed::varied, Seed::ones, Seed::zeros}) {
    try {
      measure(run, {{seeded_sample(graph, seed)}}, runner);
      has_run = true;
    } catch (const Error&) {
      if (!failure) failure = std::current_exception();
    }
    if (has_run && unreached_products(run).empty()) break;
  }
  if (!has_run) std::rethrow_exception(failure);
  if (!fewer) return;
  for (const Value value : measured_in(graph)) {
    if (&value.graph() == &graph) note(value, of(fewer->values[value.id()]).value_or(kNotMet));
  }
  largest_.erase(&run);
}

void Ranges::note(Value value, float magnitude) {
  std::vector<float>& largest = largest_[&value.graph()];
  largest.resize(value.graph().value_count(), kNotMet);
  largest[value.id()] = std::max(largest[value.id()], magnitude);
}

std::optional<float> Ranges::of(Value value) const {
  while (ir::is_view(value.node().op)) value = value.node().inputs[0];
  const auto found = largest_.find(&value.graph());
  if (found == largest_.end() || found->second[value.id()] < 0) return std::nullopt;
  return found->second[value.id()];
}

std::vector<const Node*> Ranges::unreached_products(const Graph& graph) const {
  std::vector<const Node*> products;
  for (const Value value : measured_in(graph)) {
    const Node& node = value.node();
    if ((ir::is_contraction(node.op) || node.is<op::Attention>()) && value.size() != 0 && !of(value)) {
      products.push_back(&node);
    }
  }
  return products;
}

}  // namespace ingot::passes
