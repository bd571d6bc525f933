#include "passes/padding_leaks.h"

#include <algorithm>
#include <cmath>

#include "base/dtype.h"
#include "base/error.h"
#include "ir/rewrite.h"

namespace ingot::passes {
namespace {

constexpr std::int64_t kProbedSize = 4;

/// What follows the packed part, on inputs that stand for it. One more input multiplies them at padding.
class Aftermath {
 public:
  Aftermath(const Graph& graph, const PaddingMask& mask, const Choices& choices) : mask_(mask) {
    const auto is_packed = [&](const Node& node) { return choices[node.id] && choices[node.id]->is_only_packed; };
    std::vector<bool> is_after(graph.nodes().size());
    std::vector<bool> is_read(graph.nodes().size());
    for (const Node* node : graph.nodes()) {
      for (const Value input : is_packed(*node) ? Values{} : node->inputs) {
        is_read[input.node().id] = true;
        is_after[node->id] = is_after[node->id] || is_after[input.node().id] || is_packed(input.node());
      }
    }
    for (const ir::Output& output : graph.outputs()) is_tried.push_back(is_after[output.value.node().id]);
    Value flags;
    Value factor;
    graph_ = ir::rewrite(graph, [&](Graph& into, const Node& old, const Values& inputs) -> Values {
      if (&old == &mask.input.node()) {
        mask_place_ = into.inputs().size();
        flags = ir::build(into, old.op, inputs)[0];
        factor = ir::input(into, "#factor", DType::float32, {});
        return {flags};
      }
      if (!is_packed(old)) return {};
      const ir::Type& type = old.results[0];
      if (!is_read[old.id]) return {ir::broadcast_to(ir::scalar(into, type.element, 0), type.shape)};
      const Value given = ir::input(into, fmt::format("#{}", old.id), DType::float32, type.shape);
      const Value is_padding = equal(ir::reshape(flags, {mask.batch, mask.length}), mask.padding);
      const Value value =
          select(along_tokens(is_padding, choices[old.id]->result, given.rank()), given * factor, given);
      return {ir::cast(is_float(type.element) ? value : less(0, value), type.element)};
    });
    graph_.checks.clear();
    for (const Value input : graph_.inputs()) {
      std::vector<Symbol> symbols;
      for (const Dim& dim : input.shape()) dim.collect_symbols(symbols);
      for (const Symbol& symbol : symbols) sizes_[symbol.name] = std::clamp(kProbedSize, symbol.least, symbol.most);
    }
  }

  bool is_padding(std::int64_t token, bool on_left) const {
    const std::int64_t length = mask_.length.evaluate(sizes_);
    return (on_left ? length - 1 - token % length : token % length) >= (length + 1) / 2;
  }
  std::int64_t tokens() const { return (mask_.batch * mask_.length).evaluate(sizes_); }

  std::vector<Tensor> run(bool on_left, double factor, const ir::Evaluator& evaluator) const {
    std::vector<Tensor> inputs;
    for (const Value input : graph_.inputs()) {
      const Ints shape = evaluate(input.shape(), sizes_);
      if (is_float(input.element()) && inputs.size() != mask_place_ && inputs.size() != mask_place_ + 1) {
        inputs.push_back(random_tensor(input.element(), shape, inputs.size()));
        continue;
      }
      std::vector<double> elements(element_count(shape), inputs.size() == mask_place_ + 1 ? factor : 0);
      for (std::int64_t token = 0; inputs.size() == mask_place_ && token < std::ssize(elements); ++token) {
        elements[token] = is_padding(token, on_left) ? mask_.padding : 1 - mask_.padding;
      }
      inputs.push_back(tensor_of_floats(input.element(), shape, elements));
    }
    return ir::interpret(graph_, inputs, evaluator, {}, sizes_);
  }

  std::vector<bool> is_tried;  ///< For each output.

 private:
  const PaddingMask& mask_;
  Graph graph_;
  std::size_t mask_place_ = 0;
  Bindings sizes_;
};

}  // namespace

Value along_tokens(Value is_padding, TokenAxes axes, std::int64_t rank) {
  Shape shape(rank, 1);
  shape[axes.batch] = is_padding.dim(0);
  shape[axes.length] = shape[axes.length] * is_padding.dim(1);
  return ir::reshape(axes.length < axes.batch ? ir::transpose(is_padding, {1, 0}) : is_padding, shape);
}

// A model may count on one side, as when it takes the first token or the last.
std::vector<bool> outputs_to_clear(const Graph& graph, const PaddingMask& mask, const Choices& choices,
                                   const ir::Evaluator& evaluator) {
  const Aftermath aftermath(graph, mask, choices);
  const bool has_any = std::count(aftermath.is_tried.begin(), aftermath.is_tried.end(), true) > 0;
  std::string leaking;
  for (const bool on_left : {false, true}) {
    std::vector<bool> must_clear(graph.value_count());
    if (!has_any) return must_clear;
    const std::vector<Tensor> cleared = aftermath.run(on_left, 0, evaluator);
    const std::vector<Tensor> filled = aftermath.run(on_left, 3, evaluator);
    bool leaks = false;
    for (std::size_t index = 0; index < cleared.size() && !leaks; ++index) {
      const ir::Output& output = graph.outputs()[index];
      const Value value = output.value;
      const bool has_tokens = value.rank() >= 2 && value.dim(0) == mask.batch && value.dim(1) == mask.length;
      leaks = cleared[index].shape() != filled[index].shape();
      for (std::int64_t at = 0; aftermath.is_tried[index] && !leaks && at < cleared[index].size(); ++at) {
        const double first = float_at(cleared[index], at);
        const double second = float_at(filled[index], at);
        if (first == second || (std::isnan(first) && std::isnan(second))) continue;
        must_clear[value.id()] = true;
        leaks = !has_tokens || !aftermath.is_padding(at / (cleared[index].size() / aftermath.tokens()), on_left);
      }
      if (leaks && !on_left) leaking = output.name;
    }
    if (!leaks) return must_clear;
  }
  fail(ErrorCode::unsupported,
       "padding cannot be skipped, since the output \"{}\" depends on the values at padding, as an unmasked mean does; "
       "mask them in the model, or build it without --skip-padding",
       leaking);
}

}  // namespace ingot::passes
