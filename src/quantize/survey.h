// A model that does not change, with what is known of its main graph's tensors by name.
#pragma once

#include <map>
#include <optional>
#include <set>

#include "onnx/external_data.h"
#include "onnx/import.h"
#include "quantize/nodes.h"
#include "quantize/quantize.h"

namespace ingot::quantize {

/// These two say nothing, since building the result gives the notices.
ir::Graph imported(const onnx::Model& model, const Origin& origin);
/// Optimises a graph as a build would, and runs the guidance's samples.
void run_graph(const ir::Graph& graph, passes::Precision precision, const passes::Guidance& guidance,
               const Origin& origin, const ir::Observer& observe);

class Survey {
 public:
  /// Throws as the importer does if the model is invalid or unsupported.
  Survey(onnx::Model model, Origin origin);
  Survey(const Survey&) = delete;
  Survey& operator=(const Survey&) = delete;

  /// Tidied.
  const onnx::Model& model() const { return model_; }
  const ir::Graph& graph() const { return surveyed_.graph; }
  const Origin& origin() const { return origin_; }
  const std::vector<NodeProto>& nodes() const { return model_.graph->nodes; }
  std::size_t index_of(const NodeProto& node) const { return &node - nodes().data(); }

  const NodeProto* producer(const std::string& name) const;
  /// Once for each operand. Shape and Size, which do not look at the elements, are not listed.
  const std::vector<const NodeProto*>& readers(const std::string& name) const;
  bool is_output(const std::string& name) const { return outputs_.contains(name); }
  /// Null if it has several, or is an output.
  const NodeProto* only_reader(const std::string& name) const;

  /// Empty unless it is a tensor of numbers with a rank, and no initializer. Equal values are computed alike.
  ir::Value value(const std::string& name) const;
  /// The elements of an initializer or a Constant, also through Identity, reshapes and a Cast between floats.
  std::optional<Tensor> constant(const std::string& name) const;

 private:
  onnx::Model model_;
  Origin origin_;
  onnx::Surveyed surveyed_;
  mutable onnx::ExternalData external_;
  std::map<std::string_view, const onnx::TensorProto*> initializers_;
  std::map<std::string_view, const NodeProto*> producers_;
  std::map<std::string_view, std::vector<const NodeProto*>> readers_;
  std::set<std::string_view> outputs_;
};

}  // namespace ingot::quantize
