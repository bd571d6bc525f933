// Folds constants, applies identities, and moves Broadcasts towards the outputs so that no repeated element is computed
// twice. Afterwards a constant is the second operand of a function that commutes.
#include <algorithm>
#include <cmath>

#include "base/dtype.h"
#include "ir/traits.h"
#include "passes/fold.h"
#include "passes/match.h"

namespace ingot::passes {
namespace {

bool is_number(Value value, double number) { return ir::uniform_value(value) == number; }

bool is_power_of_two(double number) {
  int exponent = 0;
  return std::abs(std::frexp(number, &exponent)) == 0.5 && std::abs(exponent) < 14;
}

bool holds_every(DType wide, DType narrow) {
  if (narrow == DType::boolean) return wide == DType::boolean || is_integer(wide) || is_float(wide);
  if (wide == DType::float32 || wide == DType::float64) {
    return (is_half(narrow) || narrow == DType::float32 || is_integer(narrow)) && size_of(wide) > size_of(narrow);
  }
  return is_integer(wide) && is_integer(narrow) && size_of(wide) > size_of(narrow) &&
         (is_unsigned(narrow) || !is_unsigned(wide));
}

bool is_position(Value value) {
  while (ir::is_view(value.node().op)) value = value.node().inputs[0];
  return value.as<op::Iota>() != nullptr;
}

// A vector of floats stays whole, since libraries fuse a bias only as a vector.
bool is_worth_shrinking(Value value) {
  const auto long_axes = value.rank() - std::count(value.shape().begin(), value.shape().end(), 1);
  return !is_float(value.element()) || long_axes > 1;
}

class Simplifier {
 public:
  explicit Simplifier(const Site& site) : site_(site), evaluator_(site.context.evaluator) {}

  Value run() const {
    if (const auto* map = site_.old.as<op::Map>()) return simple_map(*map, site_.inputs);
    // An outer product adds nothing up. As a Map it keeps its precision, which the angles of rotary embeddings need.
    if (site_.old.is<op::MatMul>() && !ir::is_quantised(site_.old.op) && site_.inputs[0].dim(-1) == 1) {
      return spread(unbroadcast(site_.inputs[0]) * unbroadcast(site_.inputs[1]));
    }
    if (const Value taken = as_slice()) return fold(taken);
    if (const Value repeated = as_repeats()) return fold(repeated);
    if (const Value source = site_.old.is<op::ArgReduce>() ? argument_of(site_.inputs[0], Fn::cast) : Value();
        source && is_float(source.element()) && holds_every(site_.inputs[0].element(), source.element())) {
      return ir::build(site_.graph, site_.old.op, {source})[0];
    }
    if (site_.inputs.size() == 1 && site_.inputs[0].as<op::Broadcast>() != nullptr) {
      if (const Value viewed = view_of_source(unbroadcast(site_.inputs[0]))) return spread(viewed);
    }
    return fold(site_.kept());
  }

 private:
  Value fold(Value value) const { return folded(value, evaluator_); }
  Value spread(Value value) const { return ir::broadcast_to(fold(value), site_.old.results[0].shape); }
  Value number(Value like, double value) const { return ir::scalar(site_.graph, like.element(), value); }

  /// A Gather of one known element of an axis, as a view.
  Value as_slice() const {
    const auto* gather = site_.old.as<op::Gather>();
    const Tensor* index = gather != nullptr && site_.inputs.size() == 2 ? site_.inputs[1].constant() : nullptr;
    if (index == nullptr || index->size() != 1) return {};
    const Dim& size = site_.inputs[0].dim(gather->axis);
    const std::int64_t place = int_at(*index, 0);
    if (place >= size.least() || place < -size.least()) return {};
    const Value taken = ir::slice(site_.inputs[0], gather->axis, place < 0 ? size + place : Dim(place), 1);
    return ir::reshape(taken, site_.old.results[0].shape);
  }

  /// A Gather that takes each element of an axis several times in a row, as upsampling does, as a view.
  Value as_repeats() const {
    const auto* gather = site_.old.as<op::Gather>();
    const Tensor* index = gather != nullptr && site_.inputs.size() == 2 ? site_.inputs[1].constant() : nullptr;
    if (index == nullptr || index->shape().size() != 1) return {};
    const Value x = site_.inputs[0];
    const Dim& size = x.dim(gather->axis);
    if (!size.is_constant() || size == 0 || index->size() == 0 || index->size() % size.constant() != 0) return {};
    const std::int64_t times = index->size() / size.constant();
    for (std::int64_t place = 0; place < index->size(); ++place) {
      if (int_at(*index, place) != place / times) return {};
    }
    Shape shape = x.shape();
    shape.insert(shape.begin() + gather->axis + 1, 1);
    const Value opened = ir::reshape(x, shape);
    shape[gather->axis + 1] = times;
    return ir::reshape(ir::broadcast_to(opened, shape), site_.old.results[0].shape);
  }

  /// This view, taken before the Broadcast instead of after it.
  Value view_of_source(Value source) const {
    const Value whole = site_.inputs[0];
    if (source == whole) return {};
    if (const auto* transpose = site_.old.as<op::Transpose>()) return ir::transpose(source, transpose->permutation);
    if (const auto* slice = site_.old.as<op::Slice>()) {
      op::Slice part = *slice;
      for (std::int64_t axis = 0; axis < source.rank(); ++axis) {
        if (source.dim(axis) != 1) continue;
        part.starts[axis] = 0;
        part.steps[axis] = 1;
        part.shape[axis] = 1;
      }
      return ir::slice(source, part);
    }
    const auto* reshape = site_.old.as<op::Reshape>();
    if (reshape == nullptr) return {};
    Shape shape = reshape->shape;
    for (const AxisGroup& group : axis_groups(whole.shape(), shape)) {
      const auto repeated =
          std::count_if(group.from.begin(), group.from.end(), [&](std::int64_t axis) { return source.dim(axis) == 1; });
      if (repeated == 0) continue;
      if (repeated < std::ssize(group.from)) return {};
      for (const std::int64_t axis : group.to) shape[axis] = 1;
    }
    return product(shape) == source.size() ? ir::reshape(source, shape) : Value();
  }

  Value simple_map(const op::Map& map, Values operands) const {
    for (Value& operand : operands) {
      operand = unbroadcast(operand);
      if (operands.size() > 1 && is_worth_shrinking(operand)) operand = without_repeats(operand, evaluator_);
    }
    constexpr Fn kCommuting[] = {Fn::add, Fn::mul, Fn::min, Fn::max, Fn::bit_and, Fn::bit_or, Fn::bit_xor, Fn::equal};
    if (std::count(std::begin(kCommuting), std::end(kCommuting), map.function) != 0 &&
        operands[0].constant() != nullptr && operands[1].constant() == nullptr) {
      std::swap(operands[0], operands[1]);
    }
    const bool is_known = std::all_of(operands.begin(), operands.end(), [](Value x) { return x.constant(); });
    const Value simpler = is_known ? Value() : by_identity(map, operands);
    return spread(simpler ? simpler : ir::build(site_.graph, map, operands)[0]);
  }

  Value by_identity(const op::Map& map, const Values& operands) const {
    const Value a = operands[0];
    const Value b = operands.size() > 1 ? operands[1] : Value();
    switch (map.function) {
      case Fn::cast: {
        const Value source = argument_of(a, Fn::cast);
        const bool is_exact = source && holds_every(a.element(), source.element());
        // A float and an integer that are equal differ in how they leave the range of another integer type.
        return is_exact && (is_float(a.element()) == is_float(source.element()) || source.element() == DType::boolean)
                   ? ir::cast(source, map.type)
                   : Value();
      }
      case Fn::neg:
      case Fn::bit_not:
        return argument_of(a, map.function);
      case Fn::add:
        return is_number(b, 0) ? a : Value();
      case Fn::sub:
        if (is_number(b, 0)) return a;
        return b.constant() != nullptr && is_float(b.element()) ? a + fold(-b) : Value();
      case Fn::mul:
        return is_number(b, 1) ? a : merged_scales(a, b);
      case Fn::div:
        return quotient(a, b);
      case Fn::pow:
        return power(a, b);
      case Fn::select:
        if (const std::optional<double> condition = ir::uniform_value(a)) return *condition != 0 ? b : operands[2];
        return b == operands[2] ? b : Value();
      case Fn::bit_and:
      case Fn::bit_or:
        if (a.element() != DType::boolean || !ir::uniform_value(b)) return {};
        return is_number(b, map.function == Fn::bit_and ? 1 : 0) ? a : b;
      case Fn::less:
        return is_position(a) && is_number(b, 0) ? ir::scalar(site_.graph, DType::boolean, 0) : Value();
      case Fn::less_equal:
        return is_number(a, 0) && is_position(b) ? ir::scalar(site_.graph, DType::boolean, 1) : Value();
      default:
        return {};
    }
  }

  Value merged_scales(Value a, Value b) const {
    const std::optional<double> outer = ir::uniform_value(b);
    const std::optional<WithNumber> inner = outer && a.node().is(Fn::mul) ? as_scaled(a) : std::nullopt;
    if (!inner || !is_power_of_two(*outer * inner->number)) return {};
    return *outer * inner->number == 1 ? inner->value : inner->value * (*outer * inner->number);
  }

  Value quotient(Value a, Value b) const {
    if (is_number(b, 1)) return a;
    if (!is_float(a.element())) return {};
    if (const Value squared = argument_of(b, Fn::sqrt); squared && is_number(a, 1))
      return ir::map(Fn::rsqrt, {squared});
    const std::optional<double> divisor = ir::uniform_value(b);
    if (!divisor || !is_power_of_two(*divisor)) return {};
    const Value merged = merged_scales(a, number(a, 1 / *divisor));
    return merged ? merged : a * (1 / *divisor);
  }

  static Value power(Value base, Value exponent) {
    if (is_number(exponent, 1)) return base;
    if (is_number(exponent, 2)) return base * base;
    if (is_number(exponent, 3)) return base * base * base;
    if (!is_float(base.element())) return {};
    // A root differs from the power at -0 and at minus infinity, which a norm's sum of squares never is.
    const Node& sum = (base.node().is(Fn::add) ? base.node().inputs[0] : base).node();
    const Node* terms = sum.is<op::Reduce>() ? &sum.inputs[0].node() : nullptr;
    if (terms != nullptr && terms->is(Fn::mul) && terms->inputs[0] == terms->inputs[1]) {
      if (is_number(exponent, 0.5)) return ir::sqrt(base);
      if (is_number(exponent, -0.5)) return ir::map(Fn::rsqrt, {base});
    }
    return is_number(exponent, -1) ? 1 / base : Value();
  }

  const Site& site_;
  const ir::Evaluator& evaluator_;
};

}  // namespace

Graph simplify(const Graph& graph, Context& context) {
  return apply(graph, context, [](const Site& site) { return Simplifier(site).run(); });
}

}  // namespace ingot::passes
