// A copy of a surveyed model that is being changed. Nodes are only added, so the survey's still name theirs.
#pragma once

#include <functional>
#include <span>

#include "quantize/survey.h"

namespace ingot::quantize {

using Floats = std::vector<float>;

Floats floats_of(const Tensor& tensor);
Tensor tensor_of(std::span<const float> values, DType type, Ints shape);

class Editor {
 public:
  explicit Editor(const Survey& survey);

  const Survey& survey() const { return survey_; }
  onnx::Model& model() { return model_; }
  /// The copy of one of the survey's nodes.
  NodeProto& node(const NodeProto& surveyed) { return model_.graph->nodes[survey_.index_of(surveyed)]; }

  /// `hint`, or else something like it that no node and no tensor is called.
  std::string fresh_name(const std::string& hint);
  /// These two return the new tensor's name.
  std::string add_constant(const std::string& hint, const Tensor& tensor);
  std::string add_node(const std::string& hint, std::string type, std::vector<std::string> inputs,
                       std::vector<AttributeProto> attributes = {});

  /// As the survey's, with those that were added.
  std::optional<Tensor> constant(const std::string& name) const;

  /// Gives an operand of a node a constant of its own: the one that it has, or else zeros, with `change` applied to the
  /// value of each of `count` channels. It must be absent or have one value or `count`.
  void change_vector(const NodeProto& surveyed, std::size_t operand, std::size_t count, DType type,
                     const std::function<float(std::size_t, float)>& change);
  /// Whether `change_vector` can change that operand, which has its channels last.
  bool is_vector(const NodeProto& surveyed, std::size_t operand, std::size_t count) const;

  /// Ends the use of the editor.
  onnx::Model finish();

 private:
  const Survey& survey_;
  onnx::Model model_;
  std::vector<NodeProto> added_;
  std::map<std::string, Tensor> constants_;
  std::set<std::string> names_;
};

}  // namespace ingot::quantize
