#include "ir/infer.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <numeric>

#include "base/dtype.h"
#include "base/error.h"
#include "ir/nested.h"
#include "ir/text.h"

namespace ingot::ir {
namespace {

using ingot::to_string;

constexpr ErrorCode kInvalid = ErrorCode::invalid_model;
constexpr std::size_t kMany = std::numeric_limits<std::size_t>::max();

/// The shape that operands give under the implicit broadcast.
Shape common_shape(std::span<const Value> operands) {
  Shape shape;
  for (const Value operand : operands) {
    if (operand.rank() == 0) continue;
    if (shape.empty()) shape = operand.shape();
    if (shape.size() != operand.shape().size()) {
      fail(kInvalid, "cannot broadcast {} with {}: their ranks must be equal", to_string(shape),
           to_string(operand.shape()));
    }
    for (std::int64_t axis = 0; axis < operand.rank(); ++axis) {
      const Dim& dim = operand.dim(axis);
      if (dim == 1 || dim == shape[axis]) continue;
      if (shape[axis] != 1) {
        fail(kInvalid, "cannot broadcast {} with {}: {} and {} must be equal, or one of them 1", to_string(shape),
             to_string(operand.shape()), shape[axis].to_string(), dim.to_string());
      }
      shape[axis] = dim;
    }
  }
  return shape;
}

void expect_axis(std::int64_t axis, Value x) {
  if (axis < 0 || axis >= x.rank()) fail(kInvalid, "axis {} is out of range for {}", axis, to_string(x.shape()));
}

void expect_axes(const Axes& axes, Value x) {
  for (const std::int64_t axis : axes) expect_axis(axis, x);
  if (std::adjacent_find(axes.begin(), axes.end(), std::greater_equal<>()) != axes.end()) {
    fail(kInvalid, "the axes {} must be sorted and distinct", to_string(axes));
  }
}

void expect_amounts(const Shape& amounts) {
  for (const Dim& amount : amounts) {
    if (amount.most() < 0) fail(kInvalid, "the padding {} must not be negative", to_string(amounts));
  }
}

/// Any other cast would take a code for the number that it stands for.
void expect_cast(DType from, DType to) {
  if (!is_coded(from) && !is_coded(to)) return;
  const DType other = is_coded(from) ? to : from;
  if (from != to && other != DType::uint8 && from != DType::boolean) {
    fail(ErrorCode::unsupported, "computing in {} is not supported; cast it to a wider type first",
         ingot::name_of(is_coded(from) ? from : to));
  }
}

bool is_quantised_type(DType type) {
  return type == DType::int8 || type == DType::uint8 || type == DType::float8_e4m3fn;
}

bool accepts(Signature signature, DType type) {
  if (is_coded(type)) return signature == Signature::special;
  switch (signature) {
    case Signature::real:
      return is_float(type);
    case Signature::number:
      return type != DType::boolean;
    case Signature::bits:
      return !is_float(type);
    default:
      return true;
  }
}

Dim window_extent(const Window& window, std::size_t axis) {
  return (Dim(window.size[axis]) - 1) * window.dilations[axis] + 1;
}

void expect_window(const Window& window, Value x) {
  const std::size_t count = window.size.size();
  if (x.shape().size() != count + 2 || window.strides.size() != count || window.dilations.size() != count ||
      window.before.size() != count || window.after.size() != count) {
    fail(kInvalid, "a window of {} needs one size, stride, dilation and pair of pads for each spatial axis of {}",
         to_string(window.size), to_string(x.shape()));
  }
  for (std::size_t axis = 0; axis < count; ++axis) {
    if (std::min({window.size[axis], window.strides[axis], window.dilations[axis]}) < 1) {
      fail(kInvalid, "a window's size {}, strides {} and dilations {} must be positive", to_string(window.size),
           to_string(window.strides), to_string(window.dilations));
    }
  }
}

Shape windowed_shape(const Window& window, Value x) {
  expect_window(window, x);
  expect_amounts(window.before);
  expect_amounts(window.after);
  Shape shape = x.shape();
  for (std::size_t axis = 0; axis < window.size.size(); ++axis) {
    const Dim padded = shape[axis + 1] + window.before[axis] + window.after[axis];
    shape[axis + 1] = floor_div(padded - window_extent(window, axis), window.strides[axis]) + 1;
  }
  return shape;
}

class Inference {
 public:
  using Types = std::vector<Type>;

  Inference(std::string_view name, const Values& inputs) : name_(name), inputs_(inputs) {}

  Types operator()(const op::Input& input) const { return source(input.type, input.shape); }
  Types operator()(const op::Iota& iota) const { return source(DType::int64, {iota.length}); }

  Types operator()(const op::Constant& constant) const {
    return source(constant.value.type(), shape_of(constant.value.shape()));
  }

  Types operator()(const op::DimValue& value) const {
    if (element_count(value.shape) != std::ssize(value.values)) {
      fail(kInvalid, "{} values cannot fill the shape {}", value.values.size(), to_string(value.shape));
    }
    return source(DType::int64, shape_of(value.shape));
  }

  Types operator()(const op::Map& map) const {
    const FunctionInfo& function = info(map.function);
    expect_operands(function.operands, function.operands);
    const bool selects = map.function == Fn::select;
    if (selects && inputs_[0].element() != DType::boolean) {
      fail(kInvalid, "a condition must be bool, not {}", ingot::name_of(inputs_[0].element()));
    }
    expect_one_type(selects ? 1 : 0, inputs_.size());
    expect_type(function.signature, inputs_.back());
    if (map.function == Fn::cast) expect_cast(inputs_[0].element(), map.type);
    if (map.function == Fn::quantize) {
      if (inputs_[0].element() != DType::float32 || !is_quantised_type(map.type)) {
        fail(kInvalid, "cannot quantise {} to {}", ingot::name_of(inputs_[0].element()), ingot::name_of(map.type));
      }
    } else if (map.function != Fn::cast && map.type != result_element(map.function, inputs_)) {
      fail(kInvalid, "{} of {} cannot give {}", name_, ingot::name_of(inputs_.back().element()),
           ingot::name_of(map.type));
    }
    return {{map.type, common_shape(inputs_)}};
  }

  Types operator()(const op::Reshape& reshape) const {
    const Value x = only();
    if (provably_different(x.size(), product(reshape.shape))) {
      fail(kInvalid, "cannot reshape {} to {}: {} and {} must be equal", to_string(x.shape()), to_string(reshape.shape),
           x.size().to_string(), product(reshape.shape).to_string());
    }
    return like(reshape.shape);
  }

  Types operator()(const op::Transpose& transpose) const {
    const Value x = only();
    const Axes& permutation = transpose.permutation;
    Axes all(x.rank());
    std::iota(all.begin(), all.end(), 0);
    if (!std::is_permutation(all.begin(), all.end(), permutation.begin(), permutation.end())) {
      fail(kInvalid, "{} is not a permutation of the axes of {}", to_string(permutation), to_string(x.shape()));
    }
    Shape shape;
    for (const std::int64_t axis : permutation) shape.push_back(x.dim(axis));
    return like(shape);
  }

  Types operator()(const op::Broadcast& broadcast) const {
    const Value x = only();
    bool fits = x.shape().size() == broadcast.shape.size();
    for (std::int64_t axis = 0; fits && axis < x.rank(); ++axis) {
      fits = !x.dim(axis).is_constant() || x.dim(axis) == 1 || x.dim(axis) == broadcast.shape[axis];
    }
    if (!fits) fail(kInvalid, "cannot broadcast {} to {}", to_string(x.shape()), to_string(broadcast.shape));
    return like(broadcast.shape);
  }

  Types operator()(const op::Slice& slice) const {
    const Value x = only();
    expect_one_for_each_axis({slice.starts.size(), slice.steps.size(), slice.shape.size()});
    for (std::int64_t axis = 0; axis < x.rank(); ++axis) {
      if (slice.steps[axis] == 0) fail(kInvalid, "the step of a slice must not be 0");
      if (slice.shape[axis].least() < 1) continue;
      const Dim& first = slice.starts[axis];
      for (const Dim& end : {first, first + (slice.shape[axis] - 1) * slice.steps[axis]}) {
        if (end.most() < 0 || provably_at_most(x.dim(axis), end)) {
          fail(kInvalid, "cannot slice {}: position {} is outside axis {}", to_string(x.shape()), end.to_string(),
               axis);
        }
      }
    }
    return like(slice.shape);
  }

  Types operator()(const op::Pad& pad) const {
    expect_operands(2, 2);
    expect_one_type(0, 2);
    expect_one_for_each_axis({pad.before.size(), pad.after.size()});
    expect_amounts(pad.before);
    expect_amounts(pad.after);
    if (inputs_[1].rank() != 0) fail(kInvalid, "a filling must have rank 0, not {}", to_string(inputs_[1].shape()));
    Shape shape = inputs_[0].shape();
    for (std::size_t axis = 0; axis < shape.size(); ++axis)
      shape[axis] = pad.before[axis] + shape[axis] + pad.after[axis];
    return like(shape);
  }

  Types operator()(const op::Concat& concat) const {
    expect_operands(1, kMany);
    expect_one_type(0, inputs_.size());
    expect_axis(concat.axis, inputs_[0]);
    Shape shape = inputs_[0].shape();
    Dim length = 0;
    for (const Value part : inputs_) {
      if (part.rank() == inputs_[0].rank()) shape[concat.axis] = part.dim(concat.axis);
      if (part.shape() != shape) {
        fail(kInvalid, "cannot join {} and {} on axis {}: all other axes must be equal", to_string(inputs_[0].shape()),
             to_string(part.shape()), concat.axis);
      }
      length = length + part.dim(concat.axis);
    }
    shape[concat.axis] = length;
    return like(shape);
  }

  Types operator()(const op::Gather& gather) const {
    expect_operands(2, kMany);
    return like(indexed_shape(inputs_[0], std::span(inputs_).subspan(1), gather.axis));
  }

  Types operator()(const op::Scatter& scatter) const {
    expect_operands(3, kMany);
    expect_one_type(0, 2);
    const Fn combine = scatter.combine;
    if (combine != Fn::identity && combine != Fn::add && combine != Fn::mul && combine != Fn::min &&
        combine != Fn::max) {
      fail(kInvalid, "Scatter cannot combine by {}", info(combine).name);
    }
    const Shape shape = indexed_shape(inputs_[0], std::span(inputs_).subspan(2), scatter.axis);
    if (shape != inputs_[1].shape()) {
      fail(kInvalid, "the updates are {}, but the indices select {}", to_string(inputs_[1].shape()), to_string(shape));
    }
    return {inputs_[0].type()};
  }

  Types operator()(const op::TopK& top_k) const {
    const Shape shape = with_axis(top_k.axis, top_k.count);
    if (provably_less(inputs_[0].dim(top_k.axis), top_k.count)) {
      fail(kInvalid, "cannot take the top {} on axis {} of {}", top_k.count.to_string(), top_k.axis,
           to_string(inputs_[0].shape()));
    }
    return {{inputs_[0].element(), shape}, {DType::int64, shape}};
  }

  Types operator()(const op::Reduce& reduce) const {
    expect_axes(reduce.axes, only());
    if (reduce.reduction != Reduction::min && reduce.reduction != Reduction::max)
      expect_type(Signature::number, only());
    Shape shape = inputs_[0].shape();
    for (const std::int64_t axis : reduce.axes) shape[axis] = 1;
    return like(shape);
  }

  Types operator()(const op::ArgReduce& reduce) const { return {{DType::int64, with_axis(reduce.axis, 1)}}; }

  Types operator()(const op::Cumulative& cumulative) const {
    expect_axis(cumulative.axis, only());
    expect_type(Signature::number, only());
    if (cumulative.reduction != Reduction::sum && cumulative.reduction != Reduction::product) {
      fail(kInvalid, "Cumulative takes only a sum or a product");
    }
    return {inputs_[0].type()};
  }

  Types operator()(const op::WindowReduce& reduce) const {
    expect_type(Signature::number, only());
    if (reduce.reduction != Reduction::sum && reduce.reduction != Reduction::max) {
      fail(kInvalid, "WindowReduce takes only a sum or a maximum");
    }
    return like(windowed_shape(reduce.window, inputs_[0]));
  }

  Types operator()(const op::MatMul& matmul) const {
    const DType type = contraction_type(matmul.quantised);
    const Value a = inputs_[0];
    const Value b = inputs_[1];
    const auto refuse = [&](const std::string& why) {
      fail(kInvalid, "cannot multiply {} by {}: {}", to_string(a.shape()), to_string(b.shape()), why);
    };
    const auto expect_equal = [&](const Dim& left, const Dim& right) {
      if (left != right) refuse(fmt::format("{} and {} must be equal", left.to_string(), right.to_string()));
    };
    if (a.rank() < 2 || (b.rank() != 2 && (b.rank() != a.rank() || matmul.quantised))) refuse("their ranks do not fit");
    expect_equal(a.dim(-1), b.dim(-2));
    Shape shape = a.shape();
    shape.back() = b.dim(-1);
    for (std::int64_t axis = 0; axis < b.rank() - 2; ++axis) {
      if (shape[axis] == 1) shape[axis] = b.dim(axis);
      if (b.dim(axis) != 1) expect_equal(shape[axis], b.dim(axis));
    }
    return {{type, shape}};
  }

  Types operator()(const op::Conv& conv) const {
    const DType type = contraction_type(conv.quantised);
    expect_weights(conv.window, conv.groups);
    Shape shape = windowed_shape(conv.window, inputs_[0]);
    shape.back() = inputs_[1].dim(0);
    return {{type, shape}};
  }

  Types operator()(const op::ConvTranspose& conv) const {
    const Window& window = conv.window;
    contraction_type(false);
    expect_weights(window, conv.groups);
    Shape shape = inputs_[0].shape();
    for (std::size_t axis = 0; axis < window.size.size(); ++axis) {
      shape[axis + 1] = (shape[axis + 1] - 1) * window.strides[axis] + window_extent(window, axis) -
                        window.before[axis] - window.after[axis];
    }
    shape.back() = inputs_[1].dim(0);
    return like(shape);
  }

  Types operator()(const op::ReadDim& read) const {
    if (only().type() != Type{DType::int64, {}} || read.symbol.symbol() == nullptr) {
      fail(kInvalid, "ReadDim binds a bare symbol to an int64 of rank 0");
    }
    return {};
  }

  Types operator()(const op::Append& /*append*/) const {
    expect_operands(2, 2);
    return (*this)(op::Concat{0});
  }

  Types operator()(const op::NonMaxSuppression& selection) const {
    expect_operands(4, 5);
    const Shape& scores = inputs_[1].shape();
    if (scores.size() != 3) fail(kInvalid, "the scores of boxes must have rank 3, not {}", to_string(scores));
    expect_operand(0, {DType::float32, {scores[0], scores[2], 4}});
    expect_operand(1, {DType::float32, scores});
    expect_operand(2, {DType::float32, {}});
    expect_operand(3, {DType::int64, {}});
    if (inputs_.size() == 5) expect_operand(4, {DType::float32, {}});
    return {{DType::int64, {}}, {DType::int64, {scores[0] * scores[1] * selection.most}}};
  }

  Types operator()(const op::Softmax& softmax) const { return over_rows(softmax.axes); }
  Types operator()(const op::Norm& norm) const { return over_rows(norm.axes); }

  Types operator()(const op::Attention& /*attention*/) const {
    expect_operands(3, 4);
    const Shape shape = attended_shape();
    if (inputs_.size() == 4) expect_bias(inputs_[3], {shape[0], shape[2], shape[1], inputs_[1].dim(1)});
    return like(shape);
  }

  Types operator()(const op::PackedAttention& attention) const {
    expect_operands(5, 5);
    const Shape shape = attended_shape();
    const Value spans = inputs_[4];
    if (shape[0] != 1 || inputs_[1].dim(1) != shape[1] || spans.rank() != 2) {
      fail(kInvalid, "the queries {} and keys {} are not packed into the spans {}", to_string(inputs_[0].shape()),
           to_string(inputs_[1].shape()), to_string(spans.shape()));
    }
    expect_operand(4, {DType::int64, {spans.dim(0), 3}});
    expect_bias(inputs_[3], {spans.dim(0), shape[2], attention.longest, attention.longest});
    return like(shape);
  }

  Types operator()(const op::TruePositions& /*positions*/) const {
    expect_operand(0, {DType::boolean, {only().size()}});
    return {{DType::int64, {}}, {DType::int64, only().shape()}};
  }

  Types operator()(const op::Suppress& /*suppress*/) const {
    expect_operands(4, 4);
    const Shape& flags = inputs_[1].shape();
    if (flags.size() != 2) fail(kInvalid, "the candidates of Suppress must have rank 2, not {}", to_string(flags));
    expect_operand(0, {DType::float32, {flags[0], flags[1], 4}});
    expect_operand(1, {DType::boolean, flags});
    expect_operand(2, {DType::float32, {}});
    expect_operand(3, {DType::int64, {}});
    return {inputs_[1].type()};
  }

  Types operator()(const op::Recurrent& cell) const {
    const std::size_t count = cell.gates == 1 ? 4 : 5;
    expect_operands(count, count);
    const Value x = inputs_[0];
    expect_type(Signature::real, x);
    if (x.rank() != 3 || inputs_[3].rank() != 2 || (cell.gates != 1 && cell.gates != 3 && cell.gates != 4)) {
      fail(kInvalid, "a recurrent layer of {} gates cannot take {}", cell.gates, to_string(x.shape()));
    }
    const Dim& size = inputs_[3].dim(1);
    const Type state{x.element(), {x.dim(1), size}};
    expect_operand(0, {x.element(), {x.dim(0), x.dim(1), size * cell.gates}});
    expect_operand(1, {x.element(), {size * cell.gates, size}});
    expect_operand(2, {DType::int64, {x.dim(1)}});
    expect_operand(3, state);
    if (count == 5) expect_operand(4, cell.gates == 4 ? state : Type{x.element(), {size}});
    Types types(cell.gates == 4 ? 3 : 2, state);
    types[0].shape.insert(types[0].shape.begin(), x.dim(0));
    return types;
  }

  Types operator()(const op::If& op) const { return nested_types(op, inputs_); }
  Types operator()(const op::Loop& op) const { return nested_types(op, inputs_); }
  Types operator()(const op::Deferred& op) const { return nested_types(op, inputs_); }
  Types operator()(const op::Custom& op) const { return nested_types(op, inputs_); }
  Types operator()(const op::Text& op) const { return nested_types(op, inputs_); }

 private:
  void expect_operand(std::size_t index, const Type& type) const {
    if (inputs_[index].type() == type) return;
    fail(kInvalid, "operand {} of {} must be {}, not {}", index, name_, to_string(type),
         to_string(inputs_[index].type()));
  }

  Types source(DType type, const Shape& shape) const {
    expect_operands(0, 0);
    if (type == DType::string) fail(kInvalid, "a graph holds strings only as rows of a table");
    return {{type, shape}};
  }

  Types like(const Shape& shape) const { return {{inputs_[0].element(), shape}}; }

  Types over_rows(const Axes& axes) const {
    expect_axes(axes, only());
    expect_type(Signature::real, only());
    return {inputs_[0].type()};
  }

  Value only() const {
    expect_operands(1, 1);
    return inputs_[0];
  }

  Shape with_axis(std::int64_t axis, const Dim& size) const {
    expect_axis(axis, only());
    Shape shape = inputs_[0].shape();
    shape[axis] = size;
    return shape;
  }

  void expect_operands(std::size_t least, std::size_t most) const {
    if (inputs_.size() < least || inputs_.size() > most) {
      fail(kInvalid, "{} takes {}{} operands, not {}", name_, least, least == most ? "" : " or more", inputs_.size());
    }
  }

  void expect_one_type(std::size_t first, std::size_t end) const {
    for (std::size_t i = first; i < end; ++i) {
      if (inputs_[i].element() == inputs_[first].element()) continue;
      fail(kInvalid, "the operands of {} must have one type, not {} and {}", name_,
           ingot::name_of(inputs_[first].element()), ingot::name_of(inputs_[i].element()));
    }
  }

  void expect_type(Signature signature, Value x) const {
    if (!accepts(signature, x.element())) fail(kInvalid, "{} does not take {}", name_, ingot::name_of(x.element()));
  }

  void expect_one_for_each_axis(std::initializer_list<std::size_t> counts) const {
    for (const std::size_t count : counts) {
      if (count == inputs_[0].shape().size()) continue;
      fail(kInvalid, "{} of {} needs one amount for each axis, not {}", name_, to_string(inputs_[0].shape()), count);
    }
  }

  DType contraction_type(bool is_quantised) const {
    const bool has_scales = is_quantised && !inputs_.empty() && is_float(inputs_[0].element());
    expect_operands(has_scales ? 3 : 2, has_scales ? 3 : 2);
    const DType x = inputs_[0].element();
    const DType codes = inputs_[1].element();
    if (!is_quantised) {
      expect_one_type(0, 2);
      expect_type(Signature::number, inputs_[0]);
      return x;
    }
    if (x == DType::float8_e4m3fn && codes == x) return DType::float32;
    if (is_integer(x) && size_of(x) == 1 && codes == DType::int8) return DType::int32;
    if (!has_scales || (codes != DType::int8 && codes != DType::int4)) {
      fail(kInvalid, "a quantised {} cannot take {} and {}", name_, ingot::name_of(x), ingot::name_of(codes));
    }
    const Value scales = inputs_[2];
    const auto divides = [](const Dim& size, const Dim& count) { return count != 0 && exact_div(size, count); };
    const Shape& shape = inputs_[1].shape();
    if (scales.element() != x || !is_static(shape) ||
        !std::equal(shape.begin(), shape.end(), scales.shape().begin(), scales.shape().end(), divides)) {
      fail(kInvalid, "the scales {} do not fit the weights {}", to_string(scales.shape()), to_string(shape));
    }
    return x;
  }

  void expect_weights(const Window& window, std::int64_t groups) const {
    const Value x = inputs_[0];
    const Value weights = inputs_[1];
    expect_window(window, x);
    const auto refuse = [&](const std::string& why) {
      fail(kInvalid, "cannot convolve {} with weights {} (both channels-last) in {} group(s): {}", to_string(x.shape()),
           to_string(weights.shape()), groups, why);
    };
    if (weights.rank() != x.rank()) refuse("their ranks must be equal");
    if (Shape(weights.shape().begin() + 1, weights.shape().end() - 1) != shape_of(window.size)) {
      refuse("the window is " + to_string(window.size));
    }
    if (groups < 1 || !exact_div(weights.dim(0), groups)) refuse("the groups must divide the output channels");
    if (const Dim channels = weights.dim(-1) * groups; channels != x.dim(-1)) {
      refuse(fmt::format("{} and {} must be equal", x.dim(-1).to_string(), channels.to_string()));
    }
  }

  Shape attended_shape() const {
    expect_one_type(0, 3);
    expect_type(Signature::real, inputs_[0]);
    const Value q = inputs_[0];
    const Value k = inputs_[1];
    const Value v = inputs_[2];
    if (q.rank() != 4 || k.rank() != 4 || v.rank() != 4 || k.shape() != Shape{q.dim(0), v.dim(1), v.dim(2), q.dim(3)} ||
        v.dim(0) != q.dim(0) || (q.dim(2) != k.dim(2) && (k.dim(2) == 0 || !exact_div(q.dim(2), k.dim(2))))) {
      fail(kInvalid, "queries {}, keys {} and values {} do not fit [batch, length, heads, size]", to_string(q.shape()),
           to_string(k.shape()), to_string(v.shape()));
    }
    return {q.dim(0), q.dim(1), q.dim(2), v.dim(3)};
  }

  void expect_bias(Value bias, const Shape& scores) const {
    if (bias.element() != DType::float32 && bias.element() != inputs_[0].element()) {
      fail(kInvalid, "a bias must be float32 or of the queries' type, not {}", ingot::name_of(bias.element()));
    }
    bool fits = bias.rank() == 0 || bias.rank() == 4;
    for (std::int64_t axis = 0; fits && axis < bias.rank(); ++axis) {
      fits = bias.dim(axis) == 1 || bias.dim(axis) == scores[axis];
    }
    if (!fits) fail(kInvalid, "cannot broadcast the bias {} to {}", to_string(bias.shape()), to_string(scores));
  }

  std::string_view name_;
  const Values& inputs_;
};

}  // namespace

std::vector<Type> result_types(const Op& op, const Values& inputs) {
  std::vector<Type> types = std::visit(Inference(name_of(op), inputs), op);
  for (const Type& type : types) {
    if (std::none_of(type.shape.begin(), type.shape.end(), [](const Dim& dim) { return dim.most() < 0; })) continue;
    fail(kInvalid, "{} would give the shape {}, but a size cannot be negative", name_of(op), to_string(type.shape));
  }
  return types;
}

DType result_element(Fn function, const Values& operands) {
  return info(function).signature == Signature::test ? DType::boolean : operands.back().element();
}

Shape indexed_shape(Value data, std::span<const Value> indices, std::int64_t axis) {
  if (axis < 0 || axis > data.rank() - std::ssize(indices)) {
    fail(kInvalid, "cannot index {} axes from axis {} of {}", indices.size(), axis, to_string(data.shape()));
  }
  for (const Value index : indices) {
    if (index.element() == DType::int32 || index.element() == DType::int64) continue;
    fail(kInvalid, "indices must be int32 or int64, not {}", ingot::name_of(index.element()));
  }
  Shape shape = common_shape(indices);
  shape.insert(shape.begin(), data.shape().begin(), data.shape().begin() + axis);
  shape.insert(shape.end(), data.shape().begin() + axis + std::ssize(indices), data.shape().end());
  return shape;
}

bool provably_less(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return a.constant() < b.constant();
  return a.least() < b.most() && provably_at_most(a + 1, b);
}

bool provably_different(const Dim& a, const Dim& b) { return a != b && (provably_less(a, b) || provably_less(b, a)); }

}  // namespace ingot::ir
