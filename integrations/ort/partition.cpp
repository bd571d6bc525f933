#include "ort/partition.h"

#include <algorithm>
#include <set>

#include "onnx/importer.h"
#include "onnx/order.h"
#include "onnx/registry.h"
#include "plan/backends.h"

namespace ingot::ort {
namespace {

/// Earlier releases give a fused node only what its nodes name as inputs, and not what their subgraphs read.
constexpr int kFirstReleaseToPassCaptures = 27;

/// ONNX infers no shape for these, which would hide the rank of all that follows them.
bool keeps_shape(const onnx::NodeProto& node) {
  const std::string& type = node.op_type;
  return node.domain == "ai.onnx.ml" &&
         (type == "Binarizer" || type == "Imputer" || type == "Normalizer" || type == "Scaler");
}

/// A node that Ingot has, and that gives the same type and shape.
onnx::NodeProto stand_in(const onnx::NodeProto& node) {
  if (node.op_type == "Binarizer" || node.op_type == "Imputer") return {"Identity", node.inputs, node.outputs};
  const onnx::AttributeProto to{.name = "to",
                                .type = static_cast<std::int64_t>(onnx::AttributeType::integer),
                                .integer = static_cast<std::int64_t>(DType::float32)};
  return {"Cast", node.inputs, node.outputs, {to}};
}

class Partitioner {
 public:
  Partitioner(const Graph& graph, const Options& options, Boundary& boundary)
      : graph_(graph), options_(options), boundary_(boundary), flow_(graph), left_(graph.unavailable) {}

  Partition run() {
    // Excluded nodes and those that have a stand-in are still surveyed, which gives the shapes after them.
    leave_unknown_operators(std::not_fn(keeps_shape));
    until_settled([&] { survey(); });
    leave_unknown_operators(keeps_shape);
    leave_excluded();
    std::vector<Nodes> groups;
    until_settled([&] {
      leave_idle_preparations();
      groups = flow_.groups(taken());
      const std::size_t before = left_.size();
      for (const Nodes& group : groups) check_ends(group);
      if (left_.size() > before) return;
      for (const Nodes& group : groups) check_size(group);
      if (left_.size() > before) return;
      for (const Nodes& group : groups) convert(group);
    });
    return {std::move(groups), std::move(left_)};
  }

 private:
  void until_settled(const std::function<void()>& step) const {
    for (std::size_t before = left_.size() + 1; before != left_.size();) {
      before = left_.size();
      step();
    }
  }

  void leave(std::size_t node, const std::string& reason) {
    if (!reason.empty()) left_.try_emplace(node, reason);
  }

  std::vector<bool> taken() const {
    std::vector<bool> flags(graph_.nodes().size(), true);
    for (const auto& entry : left_) flags[entry.first] = false;
    return flags;
  }

  void leave_unknown_operators(const std::function<bool(const onnx::NodeProto&)>& among) {
    for (std::size_t node = 0; node < graph_.nodes().size(); ++node) {
      if (!among(graph_.nodes()[node])) continue;
      try {
        const std::int64_t opset = onnx::default_opset(graph_.model.opsets, 0);
        onnx::find_operator(graph_.nodes()[node].domain, graph_.nodes()[node].op_type, opset);
      } catch (const Error& error) {
        leave(node, error.what());
      }
    }
  }

  void leave_excluded() {
    for (std::size_t node = 0; node < graph_.nodes().size(); ++node) {
      onnx::for_each_inside(graph_.nodes()[node], [&](const onnx::NodeProto& inner) {
        if (options_.exclude_operators.contains(inner.op_type)) {
          leave(node, fmt::format("exclude_operators has {}", inner.op_type));
        }
      });
    }
  }

  void leave_idle_preparations() {
    for (std::size_t node = graph_.nodes().size(); node-- > 0;) {
      const Nodes& readers = flow_.readers(node);
      const auto is_left = [&](std::size_t reader) { return left_.contains(reader); };
      if (flow_.prepares(node) && !readers.empty() && std::ranges::all_of(readers, is_left)) {
        leave(node, "it only prepares an operand for nodes that ONNX Runtime keeps");
      }
    }
  }

  /// Converts all that may be taken as one model, though it could not run as one.
  void survey() {
    Nodes nodes;
    for (std::size_t node = 0; node < graph_.nodes().size(); ++node) {
      for (const std::string_view name : flow_.reads(node)) {
        const std::optional<std::size_t> maker = flow_.maker(name);
        if (!maker || left_.contains(*maker)) leave(node, boundary_.why_not_input(name));
      }
      if (!left_.contains(node)) nodes.push_back(node);
    }
    if (nodes.empty()) return;
    if (const std::optional<onnx::Surveyed> surveyed = convert(nodes)) boundary_.learn(*surveyed);
  }

  void check_ends(const Nodes& group) {
    std::set<std::string_view> named;
    for (const std::size_t node : group)
      named.insert(graph_.nodes()[node].inputs.begin(), graph_.nodes()[node].inputs.end());
    for (const Crossing& input : flow_.entering(group)) {
      leave(input.node, boundary_.why_not_input(input.name));
      if (runtime_release() < kFirstReleaseToPassCaptures && !named.contains(input.name)) {
        leave(input.node, fmt::format(R"(its subgraph reads "{}", which ONNX Runtime passes on only from 1.{})",
                                      input.name, kFirstReleaseToPassCaptures));
      }
    }
    for (const Crossing& output : flow_.leaving(group)) leave(output.node, boundary_.why_not_output(output.name));
  }

  void check_size(const Nodes& group) {
    std::size_t size = 0;
    for (const std::size_t node : group) onnx::for_each_inside(graph_.nodes()[node], [&](const auto&) { ++size; });
    if (size >= options_.min_subgraph_size) return;
    for (const std::size_t node : group) leave(node, "its subgraph is smaller than min_subgraph_size");
  }

  /// If they do not convert, it leaves those at fault, or else all. It gives nothing for nodes that it has seen before.
  std::optional<onnx::Surveyed> convert(const Nodes& nodes) {
    if (!converted_.insert(nodes).second) return std::nullopt;
    Part part =
        boundary_.close(model_of(graph_, nodes), names_in(flow_.entering(nodes)), names_in(flow_.leaving(nodes)));
    for (onnx::NodeProto& node : part.model.graph->nodes) {
      if (keeps_shape(node)) node = stand_in(node);
    }
    std::map<const onnx::NodeProto*, std::string> failures;
    const auto note = [&](const onnx::NodeProto& node, const Error& error) { failures[&node] = error.what(); };
    try {
      return onnx::survey_model(part.model, "", {.shapes = part.shapes, .log = silent_, .on_failure = note},
                                plan::ref_evaluator());
    } catch (const Error& error) {
      if (error.code() == ErrorCode::out_of_memory) throw;
      const std::size_t before = left_.size();
      for (std::size_t i = 0; i < nodes.size(); ++i) {
        onnx::for_each_inside(part.model.graph->nodes[i], [&](const onnx::NodeProto& inner) {
          const auto failure = failures.find(&inner);
          if (failure == failures.end()) return;
          const bool is_own = &inner == &part.model.graph->nodes[i];
          leave(nodes[i], is_own ? failure->second : fmt::format("{} in it: {}", inner.op_type, failure->second));
        });
      }
      if (left_.size() > before) return std::nullopt;
      const std::string reason = error.what();
      for (const std::size_t node : nodes) leave(node, reason.substr(0, reason.find('\n')));
      return std::nullopt;
    }
  }

  const Graph& graph_;
  const Options& options_;
  Boundary& boundary_;
  Flow flow_;
  std::map<std::size_t, std::string> left_;
  std::set<Nodes> converted_;
  Log silent_{[](LogLevel, std::string_view) {}};
};

}  // namespace

Partition partition(const Graph& graph, const Options& options, Boundary& boundary) {
  return Partitioner(graph, options, boundary).run();
}

}  // namespace ingot::ort
