// A product of two operands that are stored in 8 bits is made on their codes, however the model spells it: as
// DequantizeLinear before a float product, or as one of the Integer and QLinear operators.
//
//   (a - za) sa . (w - zw) sw  =  (a . w - za sum(w) - zw sum(a - za)) sa sw
#include <algorithm>
#include <cmath>
#include <utility>

#include "base/dtype.h"
#include "ir/quantised.h"
#include "ir/rewrite.h"
#include "ir/traits.h"
#include "passes/dequantised.h"
#include "passes/fold.h"
#include "passes/match.h"

namespace ingot::passes {
namespace {

class Recogniser {
 public:
  explicit Recogniser(const Site& site) : site_(site), evaluator_(site.context.evaluator) {}

  Value run() const {
    const bool is_conv = site_.old.is<op::Conv>();
    if (!is_conv && (!site_.old.is<op::MatMul>() || site_.inputs[1].rank() != 2)) return {};
    const DType type = site_.old.results[0].element;
    if (type == DType::float64 || ir::is_quantised(site_.old.op)) return {};
    const std::optional<Dequantised> x = in_bytes(site_.inputs[0], std::nullopt);
    std::optional<Dequantised> weights = x ? in_bytes(site_.inputs[1], is_conv ? 0 : 1) : std::nullopt;
    if (!weights) return {};
    weights->codes = known(weights->codes, evaluator_);
    if (weights->codes.constant() == nullptr || weights->codes.size() == 0) return {};

    const bool are_floats = is_coded(x->codes.element());
    if (are_floats != is_coded(weights->codes.element()) || (are_floats && (x->zero || weights->zero))) return {};
    // A sum that the model makes in floats must not wrap.
    const std::int64_t terms = weights->codes.size().usual() / weights->codes.dim(is_conv ? 0 : 1).usual();
    const std::int64_t largest_weight = weights->zero || weights->codes.element() == DType::uint8 ? 255 : 128;
    if (!are_floats && type != DType::int32 && terms * 255 * largest_weight > INT32_MAX) return {};
    Value result = are_floats ? product(site_.old.op, x->codes, weights->codes) : integer_sums(*x, *weights);
    if (!result || type == DType::int32) return result;
    Value scale = ir::scalar(site_.graph, DType::float32, 1);
    for (const Value factor : {weights->scale, x->scale}) {
      if (factor) scale = known(scale * ir::cast(factor, DType::float32), evaluator_);
    }
    return ir::cast(ir::cast(result, DType::float32) * scale, type);
  }

 private:
  /// Makes the zero point and the scale numbers, or vectors along `axis`. Empty if they vary in any other way.
  std::optional<Dequantised> in_bytes(Value value, std::optional<std::int64_t> axis) const {
    std::optional<Dequantised> found = as_dequantised(value, evaluator_);
    if (!found || (is_coded(found->codes.element()) && found->codes.element() != DType::float8_e4m3fn)) return {};
    for (Value* part : {&found->zero, &found->scale}) {
      if (!*part || part->rank() == 0) continue;
      if (!axis || part->size() != part->dim(*axis) || part->size() != value.dim(*axis)) return std::nullopt;
      *part = ir::reshape(*part, {part->size()});
    }
    return found;
  }

  Value product(const ir::Op& op, Value x, Value weights) const {
    return ir::build(site_.graph, ir::with_codes(op, true), {x, weights})[0];
  }

  Value integer_sums(Dequantised x, Dequantised weights) const {
    const auto whole = [&](Value value) { return known(ir::cast(value, DType::int32), evaluator_); };
    if (weights.codes.element() == DType::uint8) {
      weights.codes = known(ir::cast(whole(weights.codes) - 128, DType::int8), evaluator_);
      weights.zero =
          known((weights.zero ? whole(weights.zero) : ir::scalar(site_.graph, DType::int32, 0)) - 128, evaluator_);
      if (ir::uniform_value(weights.zero) == 0) weights.zero = {};
    }
    ir::Op op = site_.old.op;
    auto* conv = std::get_if<op::Conv>(&op);
    if (conv != nullptr && weights.zero && conv->groups > 1) return {};
    if (conv != nullptr && x.zero) x.codes = padded(x, conv->window);

    const std::int64_t rank = weights.codes.rank();
    const Axes depth = conv != nullptr ? ir::axes_from(1, rank) : Axes{0};
    Value sums = product(op, x.codes, weights.codes);
    const Value totals =
        ir::reshape(folded(ir::reduce(whole(weights.codes), ir::Reduction::sum, depth), evaluator_), {sums.dim(-1)});
    Value centred_totals = totals;
    if (weights.zero) {
      Shape shape = weights.codes.shape();
      shape[conv != nullptr ? 0 : 1] = 1;
      const Ints ones(product_of(shape), 1);
      const Value rows =
          product(op, x.codes, ir::constant(site_.graph, tensor_of_ints(DType::int8, evaluate(shape, {}), ones)));
      sums = sums - rows * whole(weights.zero);
      centred_totals = known(totals - whole(weights.zero) * static_cast<double>(ones.size()), evaluator_);
    }
    return x.zero ? sums + known(-whole(x.zero) * centred_totals, evaluator_) : sums;
  }

  static std::int64_t product_of(const Shape& shape) { return element_count(evaluate(shape, {})); }

  /// A window's own padding is the code 0, and the number 0 is wanted.
  Value padded(const Dequantised& x, ir::Window& window) const {
    Shape before{0};
    Shape after{0};
    for (Dim& amount : window.before) before.push_back(std::exchange(amount, 0));
    for (Dim& amount : window.after) after.push_back(std::exchange(amount, 0));
    before.emplace_back(0);
    after.emplace_back(0);
    return ir::pad(x.codes, before, after, known(ir::cast(x.zero, x.codes.element()), evaluator_));
  }

  const Site& site_;
  const ir::Evaluator& evaluator_;
};

/// The operand of `value` if that is a product with a positive number, and the number.
std::optional<WithNumber> as_positively_scaled(Value value, const ir::Evaluator& evaluator) {
  const Node& node = value.node();
  if (!node.is(Fn::div) && !node.is(Fn::mul)) return std::nullopt;
  const std::optional<double> number = ir::uniform_value(known(node.inputs[1], evaluator));
  if (!number || node.inputs[0].shape() != value.shape()) return std::nullopt;
  const auto factor = static_cast<float>(node.is(Fn::div) ? 1 / *number : *number);
  return std::isnormal(factor) && factor > 0 ? std::optional(WithNumber{node.inputs[0], factor}) : std::nullopt;
}

/// `x` times a positive number, which goes into the constants that make it. Empty if some term has none.
Value absorbing(Value x, double factor, const Site& site, int steps) {
  const ir::Evaluator& evaluator = site.context.evaluator;
  if (x.element() != DType::float32) return {};
  if (x.constant() != nullptr) {
    const Value scaled = known(x * factor, evaluator);
    const Tensor* numbers = scaled.constant();
    if (numbers == nullptr) return {};
    const auto is_finite = [](float number) { return std::isfinite(number); };
    return std::all_of(numbers->data<float>(), numbers->data<float>() + numbers->size(), is_finite) ? scaled : Value();
  }
  const Node& node = x.node();
  if (steps == 0 || site.is_shared(x)) return {};
  if (node.is(Fn::mul) && node.inputs[1].constant() != nullptr) {
    const Value scale = absorbing(node.inputs[1], factor, site, 0);
    return scale ? node.inputs[0] * scale : Value();
  }
  if (!node.is(Fn::add) && !node.is(Fn::max) && !node.is(Fn::min)) return {};
  const Value left = absorbing(node.inputs[0], factor, site, steps - 1);
  const Value right = left ? absorbing(node.inputs[1], factor, site, steps - 1) : Value();
  return right ? ir::build(site.graph, node.op, {left, right})[0] : Value();
}

// A division would cost more than all the rest of a product's tail, and differs from a product only within a rounding
// of a tie. Before a Reshape, quantising joins whatever computes its operand. Unsigned codes need no ReLU.
Value cheaper_quantize(const Site& site) {
  if (!site.old.is(Fn::quantize)) return {};
  const std::optional<WithNumber> scaled = as_positively_scaled(site.inputs[0], site.context.evaluator);
  if (!scaled) return {};
  const Value zero = known(site.inputs[1], site.context.evaluator);
  const bool has_floor = site.old.results[0].element == DType::uint8 && ir::uniform_value(zero) == 0;
  Value x = scaled->value;
  while (zero.rank() == 0) {
    const Node& node = x.node();
    const bool is_relu = node.is(Fn::max) && node.inputs[1].rank() == 0 && ir::uniform_value(node.inputs[1]) == 0;
    if (!node.is<op::Reshape>() && !(is_relu && has_floor && !site.is_shared(x))) break;
    x = node.inputs[0];
  }
  constexpr int kLongestSum = 5;
  const Value absorbed = absorbing(x, scaled->number, site, kLongestSum);
  return ir::reshape(ir::build(site.graph, site.old.op, {absorbed ? absorbed : x * scaled->number, zero})[0],
                     site.old.results[0].shape);
}

}  // namespace

Graph recognise_quantised(const Graph& graph, Context& context) {
  return apply(graph, context, [](const Site& site) {
    if (const Value moved = without_requantising(site)) return moved;
    const Value on_codes = Recogniser(site).run();
    return on_codes ? on_codes : with_compressed_weights(site);
  });
}

Graph shorten_quantising(const Graph& graph, Context& context) {
  const auto sums_codes = [](const Node* node) {
    return ir::is_quantised(node->op) && !ir::has_compressed_weights(*node);
  };
  const bool has_any = std::any_of(graph.nodes().begin(), graph.nodes().end(), sums_codes);
  return has_any ? apply(graph, context, cheaper_quantize) : ir::without_dead_nodes(graph);
}

}  // namespace ingot::passes
