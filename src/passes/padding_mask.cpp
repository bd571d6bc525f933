// Exporters spell a mask in many ways, so it is found by trying it: the bias is computed with and without padding.
#include "passes/padding_mask.h"

#include <algorithm>
#include <map>
#include <optional>

#include "base/dtype.h"
#include "base/error.h"

namespace ingot::passes {
namespace {

// The mildest mask in use, which still leaves a weight of exactly 0.
constexpr double kHiddenScore = -9000;
constexpr std::int64_t kProbedSize = 4;

/// What the product that made queries or keys was given.
Value projected_from(Value value) {
  while (!value.node().inputs.empty() && value.as<op::MatMul>() == nullptr) {
    const Values& operands = value.node().inputs;
    value = *std::max_element(operands.begin(), operands.end(), [](Value a, Value b) {
      return std::pair(a.constant() == nullptr, a.size().usual()) <
             std::pair(b.constant() == nullptr, b.size().usual());
    });
  }
  while (value.as<op::MatMul>() != nullptr || value.as<op::Reshape>() != nullptr) {
    const bool was_product = value.as<op::MatMul>() != nullptr;
    value = value.node().inputs[0];
    if (was_product && value.as<op::Reshape>() == nullptr) break;
  }
  return value;
}

bool is_biased_self_attention(const Node& node) {
  return node.is<op::Attention>() && node.inputs.size() > 3 && node.inputs[3].rank() == 4 &&
         node.inputs[0].dim(1) == node.inputs[1].dim(1) && node.inputs[3].dim(3) == node.inputs[1].dim(1) &&
         projected_from(node.inputs[0]) == projected_from(node.inputs[1]);
}

/// The part of a graph that computes one bias.
class Probe {
 public:
  explicit Probe(Value bias) {
    const auto& nodes = bias.graph().nodes();
    std::vector<bool> is_needed(bias.node().id + 1);
    is_needed.back() = true;
    for (std::size_t id = is_needed.size(); id-- > 0;) {
      for (const Value input : is_needed[id] ? nodes[id]->inputs : Values{}) is_needed[input.node().id] = true;
    }
    std::map<std::size_t, const Node*> copies;
    for (std::size_t id = 0; id < is_needed.size(); ++id) {
      if (!is_needed[id]) continue;
      Values operands = nodes[id]->inputs;
      for (Value& operand : operands) operand = copies.at(operand.node().id)->result(operand.index());
      copies[id] = &graph_.append(nodes[id]->op, operands);
      if (nodes[id]->is<op::Input>()) inputs_.push_back(nodes[id]->result());
    }
    graph_.add_output("bias", copies.at(bias.node().id)->result(bias.index()));
    for (const Symbol& symbol : ir::symbols_of(graph_))
      sizes_[symbol.name] = std::clamp(kProbedSize, symbol.least, symbol.most);
  }

  /// The one input that it depends on, if that could be a mask.
  Value mask() const {
    if (inputs_.size() != 1 || inputs_[0].rank() != 2) return {};
    const Ints shape = evaluate(inputs_[0].shape(), sizes_);
    return shape[0] > 0 && shape[1] > 1 ? inputs_[0] : Value();
  }

  /// Whether `padding` in the first place hides that key from all other queries, of which one sees it otherwise.
  bool is_padding(double padding, const ir::Evaluator& evaluator) const {
    const auto hides_first_key = [&](double first) {
      const Ints shape = evaluate(inputs_[0].shape(), sizes_);
      std::vector<double> elements(element_count(shape), 1 - padding);
      elements[0] = first;
      const Tensor bias =
          ir::interpret(graph_, {tensor_of_floats(inputs_[0].element(), shape, elements)}, evaluator, {}, sizes_)[0];
      const std::int64_t queries = bias.shape()[2];
      bool is_hidden = true;
      for (std::int64_t row = 0; row < bias.shape()[1] * queries; ++row) {
        if (queries == 1 || row % queries != 0) is_hidden &= float_at(bias, row * bias.shape()[3]) <= kHiddenScore;
      }
      return is_hidden;
    };
    return hides_first_key(padding) && !hides_first_key(1 - padding);
  }

 private:
  Graph graph_;
  Values inputs_;  // In the whole graph.
  Bindings sizes_;
};

struct Verdict {
  Value input;
  double padding = 0;
};

Verdict judge(Value bias, const ir::Evaluator& evaluator) {
  const Probe probe(bias);
  for (const double padding : {0, 1}) {
    if (probe.mask() && probe.is_padding(padding, evaluator)) return {probe.mask(), padding};
  }
  return {};
}

}  // namespace

PaddingMask find_padding_mask(const Graph& graph, const ir::Evaluator& evaluator) {
  PaddingMask mask{.obeys = std::vector<bool>(graph.nodes().size())};
  std::map<std::size_t, Verdict> verdicts;  // By bias, which layers share.
  for (const Node* node : graph.nodes()) {
    if (!is_biased_self_attention(*node)) continue;
    const auto [entry, is_new] = verdicts.try_emplace(node->inputs[3].id());
    if (is_new) entry->second = judge(node->inputs[3], evaluator);
    const auto [input, padding] = entry->second;
    if (!input) continue;
    const Value q = node->inputs[0];
    if (!mask.input) mask = {input, padding, q.dim(0), q.dim(1), std::move(mask.obeys)};
    mask.obeys[node->id] =
        input == mask.input && padding == mask.padding && q.dim(0) == mask.batch && q.dim(1) == mask.length;
  }
  if (mask.input) return mask;
  fail(ErrorCode::unsupported,
       "padding cannot be skipped, since the model has no self-attention that takes its padding mask from an input "
       "[batch, length] of zeros and ones; build it without --skip-padding");
}

}  // namespace ingot::passes
