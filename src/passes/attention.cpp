// Attention that a model spells out: softmax(q k^T, scaled, masked and biased in any order) v.
#include <algorithm>
#include <utility>

#include "base/dtype.h"
#include "ir/traits.h"
#include "passes/match.h"

namespace ingot::passes {
namespace {

constexpr int kMostSteps = 12;

/// Whether adding `filling` to a score loses the score, just as replacing it does.
bool hides_a_score(Value filling) {
  const std::optional<double> number = ir::uniform_value(filling);
  return number && *number <= (filling.element() == DType::float64 ? -1e21 : -1e12);
}

Shape leading_axes(const Shape& shape) { return {shape.begin(), shape.end() - 2}; }

/// Whether `value` only regroups the leading axes of its operand, or changes between float types.
bool is_transparent(Value value) {
  if (value.node().is(Fn::cast))
    return is_half(value.element()) != is_half(value.node().inputs[0].element()) &&
           (value.element() == DType::float32 || value.node().inputs[0].element() == DType::float32);
  if (value.as<op::Reshape>() == nullptr) return false;
  const Value source = value.node().inputs[0];
  return source.rank() >= 2 && value.rank() >= 2 && source.dim(-1) == value.dim(-1) && source.dim(-2) == value.dim(-2);
}

/// The operand's size on `axis`, if `value` is a View that changes no other.
template <class View>
std::optional<Dim> size_before(Value value, std::int64_t axis) {
  if (value.as<View>() == nullptr || value.rank() < -axis) return std::nullopt;
  Shape shape = value.node().inputs[0].shape();
  if (std::ssize(shape) != value.rank()) return std::nullopt;
  const Dim before = std::exchange(shape[value.rank() + axis], value.dim(axis));
  return shape == value.shape() ? std::optional(before) : std::nullopt;
}

/// Takes the scalar factors out of `value`, from below its views too.
Value unscaled(Value value, double& scale, int steps = 0) {
  if (steps == kMostSteps) return value;
  if (const std::optional<WithNumber> scaled = as_scaled(value)) {
    scale *= scaled->number;
    return unscaled(scaled->value, scale, steps + 1);
  }
  if (!ir::is_view(value.node().op)) return value;
  return ir::build(value.graph(), value.node().op, {unscaled(value.node().inputs[0], scale, steps + 1)})[0];
}

/// scale * product + bias.
struct Scores {
  Value product;
  double scale = 1;
  Value bias;   ///< May be empty.
  Shape shape;  ///< What the bias broadcasts to.
};

class ScoreReader {
 public:
  explicit ScoreReader(const Site& site) : site_(site), keys_(size_before<op::Reshape>(site.inputs[1], -2)) {}

  std::optional<Scores> read(Value value, int steps = 0) {
    const Node& node = value.node();
    if (steps == kMostSteps) return std::nullopt;
    if (node.is<op::MatMul>() && !ir::is_quantised(node.op)) return Scores{.product = value, .shape = value.shape()};
    // Where the mask's length has a name of its own, the scores are broadcast to it. That cannot stretch them if the
    // values, which must fit the result, have as many rows as there were keys.
    const bool only_renames = keys_ && size_before<op::Broadcast>(value, -1) == keys_;
    if (is_transparent(value) || only_renames) return read(node.inputs[0], steps + 1);
    if (const std::optional<WithNumber> scaled = as_scaled(value)) {
      std::optional<Scores> scores = read(scaled->value, steps + 1);
      if (scores) scores->scale *= scaled->number;
      if (scores && scores->bias) scores->bias = scores->bias * scaled->number;
      return scores;
    }
    const std::size_t first = node.is(Fn::select) ? 1 : 0;
    if (!node.is(Fn::select) && !node.is(Fn::add)) return std::nullopt;
    for (const std::size_t side : {first, first + 1}) {
      if (node.inputs[side].shape() != value.shape() || site_.is_shared(node.inputs[side])) continue;
      std::optional<Scores> scores = read(node.inputs[side], steps + 1);
      if (scores) return combined(*scores, node, side, node.inputs[2 * first + 1 - side]);
    }
    return std::nullopt;
  }

  const std::string& obstacle() const { return obstacle_; }

 private:
  std::optional<Scores> combined(Scores scores, const Node& node, std::size_t side, Value other) {
    const Shape& shape = node.results[0].shape;
    Value bias = scores.bias;
    if (bias && scores.shape != shape) bias = ir::reshape(ir::broadcast_to(bias, scores.shape), shape);
    if (bias) bias = ir::cast(bias, other.element());
    scores.shape = shape;
    if (node.is(Fn::add)) {
      scores.bias = bias ? bias + other : other;
      return scores;
    }
    if (!hides_a_score(other)) {
      obstacle_ = "its mask replaces scores by something other than a very low number";
      return std::nullopt;
    }
    Values operands = node.inputs;
    operands[side] = bias ? bias : ir::scalar(site_.graph, other.element(), 0);
    scores.bias = ir::select(operands[0], operands[1], operands[2]);
    return scores;
  }

  const Site& site_;
  std::optional<Dim> keys_;
  std::string obstacle_ = "its scores are not a product that is scaled, biased and masked";
};

struct Weights {
  Value softmax;
  bool zeroes_nan = false;
  bool is_shared = false;
};

std::optional<Weights> read_weights(const Site& site, Value value) {
  Weights weights;
  bool may_be_shared = false;
  for (int step = 0; step < kMostSteps; ++step) {
    weights.is_shared |= site.is_shared(value) && !may_be_shared;
    const Values& operands = value.node().inputs;
    if (const auto* softmax = value.as<op::Softmax>()) {
      weights.softmax = value;
      return softmax->log || softmax->axes != Axes{value.rank() - 1} ? std::nullopt : std::optional(weights);
    }
    may_be_shared = value.node().is(Fn::select) && argument_of(operands[0], Fn::is_nan) == operands[2] &&
                    ir::uniform_value(operands[1]) == 0;
    if (!may_be_shared && !is_transparent(value)) break;
    weights.zeroes_nan |= may_be_shared;
    value = operands.back();
  }
  return std::nullopt;
}

/// Lays the leading axes of a product's operands out as [batch, heads].
class Heads {
 public:
  explicit Heads(const Shape& scores) : leading_(leading_axes(scores)) {
    heads_ = leading_.size() > 1 ? leading_.back() : 1;
    batch_ = product(std::span(leading_).first(leading_.size() - (leading_.size() > 1 ? 1 : 0)));
  }

  /// As [batch, heads, rows, columns], given the leading axes of the product that reads it.
  Value of(Value operand, Shape leading) const {
    leading.insert(leading.end(), {operand.dim(-2), operand.dim(-1)});
    return ir::reshape(ir::broadcast_to(operand, leading), {batch_, heads_, operand.dim(-2), operand.dim(-1)});
  }

  Value bias(Value bias) const {
    if (bias.rank() == 0 || bias.rank() == 4) return bias;
    if (bias.rank() < 4) return ir::reshape(bias, {bias.rank() == 3 ? bias.dim(0) : 1, 1, bias.dim(-2), bias.dim(-1)});
    Shape shape = leading_;
    shape.back() = bias.dim(-3);
    shape.insert(shape.end(), {bias.dim(-2), bias.dim(-1)});
    return ir::reshape(ir::broadcast_to(bias, shape), {batch_, bias.dim(-3), bias.dim(-2), bias.dim(-1)});
  }

 private:
  Shape leading_;
  Dim batch_;
  Dim heads_;
};

/// Exchanges the last two axes. Exporters do that between two reshapes, which cancel here.
Value transposed_back(Value keys) {
  if (keys.as<op::Reshape>() != nullptr && is_transparent(keys)) {
    const Value inner = transposed_back(keys.node().inputs[0]);
    return ir::reshape(inner, {keys.dim(0), keys.dim(1), keys.dim(3), keys.dim(2)});
  }
  Axes permutation = ir::axes_from(0, keys.rank());
  std::swap(permutation[keys.rank() - 2], permutation[keys.rank() - 1]);
  return ir::transpose(keys, permutation);
}

/// [batch, heads, length, size] without the copies of each head that a group of query heads shares.
Value distinct_heads(Value x) {
  if (x.as<op::Broadcast>() != nullptr) {
    return x.node().inputs[0].dim(1) != 1 ? x : ir::broadcast_to(x.node().inputs[0], {x.dim(0), 1, x.dim(2), x.dim(3)});
  }
  if (x.as<op::Reshape>() == nullptr) return x;
  const Value repeated = x.node().inputs[0];
  if (repeated.as<op::Broadcast>() == nullptr || repeated.rank() != 5) return x;
  const Value source = repeated.node().inputs[0];
  Shape shape = repeated.shape();
  shape[2] = 1;
  if (source.dim(2) != 1 || shape[0] != x.dim(0) || shape[3] != x.dim(2) || shape[4] != x.dim(3)) return x;
  return ir::reshape(ir::broadcast_to(source, shape), {shape[0], shape[1], shape[3], shape[4]});
}

Value recognise(const Site& site) {
  if (!site.old.is<op::MatMul>() || ir::is_quantised(site.old.op)) return {};
  const std::optional<Weights> weights = read_weights(site, site.inputs[0]);
  if (!weights || leading_axes(site.inputs[0].shape()) != leading_axes(site.old.results[0].shape)) return {};
  ScoreReader reader(site);
  std::optional<Scores> scores = reader.read(weights->softmax.node().inputs[0]);
  Value values = site.inputs[1];
  if (scores && size_before<op::Reshape>(values, -2) == scores->product.dim(-1)) values = values.node().inputs[0];
  if (!scores || weights->is_shared || scores->product.element() != values.element()) {
    site.remark("was not taken for attention, since " + (!scores              ? reader.obstacle()
                                                         : weights->is_shared ? "something else reads its weights"
                                                                              : "its products differ in type"));
    return {};
  }

  const Heads heads(scores->bias ? scores->shape : weights->softmax.shape());
  const Values& factors = scores->product.node().inputs;
  const Shape leading = leading_axes(scores->product.shape());
  const Value q = heads.of(unscaled(factors[0], scores->scale), leading);
  Value k = transposed_back(heads.of(unscaled(factors[1], scores->scale), leading));
  Value v = heads.of(values, leading_axes(site.inputs[0].shape()));
  if (distinct_heads(k).dim(1) == distinct_heads(v).dim(1)) {
    k = distinct_heads(k);
    v = distinct_heads(v);
  }
  Value bias = scores->bias ? heads.bias(scores->bias) : Value();
  if (bias && bias.element() != DType::float32) bias = ir::cast(bias, q.element());

  const Axes exchange{0, 2, 1, 3};
  const op::Attention attention{.scale = scores->scale, .zero_masked_rows = weights->zeroes_nan};
  return ir::transpose(ir::attention(ir::transpose(q, exchange), ir::transpose(k, exchange), ir::transpose(v, exchange),
                                     bias, attention),
                       exchange);
}

}  // namespace

Graph recognise_attention(const Graph& graph, Context& context) { return apply(graph, context, recognise); }

}  // namespace ingot::passes
