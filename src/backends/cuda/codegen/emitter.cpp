#include "backends/cuda/codegen/emitter.h"

#include <algorithm>
#include <numeric>

#include "backends/cuda/codegen/program.h"
#include "base/coded.h"
#include "base/dtype.h"
#include "base/error.h"
#include "ir/quantised.h"
#include "ir/traits.h"
#include "plan/region.h"

namespace ingot::cuda {
namespace {

namespace op = ir::op;
using ir::Reduction;
using ir::Value;

constexpr std::int64_t kWidestAccess = 16;
// Up to this many terms, a sum is written out, so that its lanes share their loads.
constexpr std::int64_t kMostUnrolledTerms = 64;

std::int64_t widest_vector(DType type) { return kWidestAccess / static_cast<std::int64_t>(size_of(type)); }

}  // namespace

Emitter::Emitter(Code& code, const ir::Graph& graph, std::vector<bool> is_weight, int lanes)
    : code_(code),
      graph_(graph),
      is_weight_(std::move(is_weight)),
      lanes_(lanes),
      is_low_precision_(is_low_precision(graph)) {}

void Emitter::store_permuted(Value operand, const ir::Axes& permutation) {
  Shape& strides = strides_[operand.id()] = Shape(permutation.size());
  Dim stride = 1;
  for (std::size_t place = permutation.size(); place-- > 0;) {
    strides[permutation[place]] = std::exchange(stride, stride * operand.dim(permutation[place]));
  }
}

std::string Emitter::key(Value value, Coordinates& at) {
  std::string key = fmt::format("%{}", value.id());
  for (std::size_t axis = 0; axis < at.size(); ++axis) {
    if (value.shape()[axis] == 1) at[axis] = 0;
    key += ',' + code_.text(at[axis]);
  }
  return key;
}

void Emitter::define(Value value, Coordinates at, const std::string& expression) {
  code_.remember(key(value, at) + kAlways, expression);
}

std::string Emitter::element(Value value, Coordinates at, const Guard& guard) {
  if (guard == kNever || value.size() == 0) return literal(value.element(), 0);
  const std::string place = key(value, at);
  for (const std::string& known : {place + kAlways, place + guard}) {
    if (const std::string* name = code_.recall(known)) return *name;
  }
  const Request request{value.node(), at, guard};
  std::string result = std::visit(
      [&](const auto& op) -> std::string {
        if constexpr (requires { this->emit(op, request); }) return this->emit(op, request);
        fail(ErrorCode::internal, "internal error: no kernel can be written for {}", ir::name_of(value.node().op));
      },
      value.node().op);
  code_.remember(place + guard, result);
  return result;
}

std::string Emitter::broadcast_element(Value value, const Coordinates& at, const Guard& guard) {
  return element(value, value.rank() == 0 ? Coordinates{} : at, guard);
}

void Emitter::store(const Index& position, const std::vector<std::string>& elements, const Guard& guard,
                    std::size_t result) {
  const auto count = static_cast<std::int64_t>(elements.size());
  const DType type = graph_.outputs()[result].value.element();
  const std::int64_t width = std::min(count, widest_vector(type));
  const bool are_steps =
      width % 4 == 0 && std::all_of(elements.begin(), elements.end(),
                                    [&](const std::string& element) { return steps_.contains(element); });
  const std::string function = are_steps ? fmt::format("store_codes<{}>", operand_type(type)) : "store";
  for (std::int64_t first = 0; first < count; first += width) {
    std::string values;
    for (std::int64_t lane = first; lane < first + width; ++lane) {
      values += ", " + (are_steps ? steps_.at(elements[lane]) : elements[lane]);
    }
    code_.line(fmt::format("if ({}) {}(p.{} + {}{});", guard, function, result_name(result),
                           code_.text(position + first), values));
  }
}

std::string Emitter::choose(DType type, const Guard& condition, const std::string& yes, const std::string& no) {
  if (condition == kAlways || condition == kNever) return condition == kAlways ? yes : no;
  return code_.let(arithmetic_type(type), fmt::format("{} ? {} : {}", condition, yes, no));
}

// ---- Sources

std::string Emitter::emit(const op::Input& input, const Request& request) {
  const Value value = request.node.result();
  const auto permuted = strides_.find(value.id());
  Index position =
      code_.position_of(request.at, permuted != strides_.end() ? permuted->second : dense_strides(input.shape));
  const std::int64_t alignment = std::gcd(position.common_factor(), value.size().known_factor());
  const std::int64_t width = std::gcd(alignment, std::min<std::int64_t>(lanes_, widest_vector(input.type)));
  const std::int64_t lane = mod(Dim(position.constant), width).constant();
  position.constant -= lane;
  const std::size_t operand =
      std::find(graph_.inputs().begin(), graph_.inputs().end(), value) - graph_.inputs().begin();
  const std::string vector =
      code_.let("auto", fmt::format("load<{}, {}>(p.x{} + {}, {})", width, static_cast<bool>(is_weight_[operand]),
                                    operand, code_.text(position), request.guard));
  // It is widened where it is used, so that a load that is issued early is neither waited for nor held twice as wide.
  std::string element = fmt::format("widen({}.at[{}])", vector, lane);
  if (size_of(input.type) == 1 && width >= 4) bytes_[element] = fmt::format("{}, {}", vector, lane);
  return element;
}

std::string Emitter::pick(const Request& request, const std::function<std::string(std::int64_t)>& element_at) {
  const ir::Value value = request.node.result();
  const std::int64_t last = value.size().constant() - 1;
  if (last == 0) return element_at(0);
  const std::string position = code_.text(code_.position_of(request.at, dense_strides(value.shape())));
  std::string choices;
  for (std::int64_t index = 0; index < last; ++index)
    choices += fmt::format("{} == {} ? {} : ", position, index, element_at(index));
  return code_.let(arithmetic_type(request.type()), choices + element_at(last));
}

// One of several elements is a short run of positions that the builder has worked out.
std::string Emitter::emit(const op::Constant& constant, const Request& request) {
  return pick(request, [&](std::int64_t index) {
    if (is_float(request.type())) return literal(request.type(), float_at(constant.value, index));
    return fmt::format("static_cast<{}>({})", arithmetic_type(request.type()),
                       code_.size(int_at(constant.value, index)));
  });
}

std::string Emitter::emit(const op::Iota& /*iota*/, const Request& request) {
  return code_.let("long long", code_.text(request.at[0]));
}

std::string Emitter::emit(const op::DimValue& dims, const Request& request) {
  return pick(request, [&](std::int64_t index) { return code_.size(dims.values[index]); });
}

// ---- Elementwise

std::string Emitter::emit(const op::Map& map, const Request& request) {
  std::string operands;
  for (const Value operand : request.node.inputs) {
    operands += (operands.empty() ? "" : ", ") + broadcast_element(operand, request.at, request.guard);
  }
  const std::string type = arithmetic_type(map.type);
  if (map.function == ir::Fn::quantize) {
    const std::string steps = code_.let("float", fmt::format("with_zero_point({})", operands));
    const std::string code = code_.let(type, fmt::format("quantize_one<{}>({})", operand_type(map.type), steps));
    steps_[code] = steps;
    return code;
  }
  const DType from = request.operand(0).element();
  if (map.function == ir::Fn::cast && type == "float" && is_integer(from) && size_of(from) == 1) {
    if (bytes_.contains(operands)) return code_.let(type, fmt::format("from_code_at({})", bytes_.at(operands)));
    return code_.let(type, fmt::format("from_code<8, {}>({})", !is_unsigned(from), operands));
  }
  const std::string argument =
      map.function == ir::Fn::cast ? type : arithmetic_type(request.node.inputs.back().element());
  constexpr ir::Fn kQuick[] = {ir::Fn::sigmoid, ir::Fn::silu, ir::Fn::gelu, ir::Fn::gelu_tanh};
  const std::string_view name = ir::info(map.function).name;
  const std::string call = is_low_precision_ && (is_half(map.type) || !is_half(graph_.outputs()[0].value.element())) &&
                                   type == "float" &&
                                   std::count(std::begin(kQuick), std::end(kQuick), map.function) != 0
                               ? fmt::format("quick::{}({})", name, operands)
                               : fmt::format("scalar::{}<{}>({})", name, argument, operands);
  // Beside the error of a product of codes, an early rounding to 16 bits is only a cost.
  const auto sums_codes = [](const ir::Node* node) { return ir::is_quantised(node->op); };
  const bool must_round = map.function == ir::Fn::cast && is_half(map.type) &&
                          !(is_low_precision_ && std::any_of(graph_.nodes().begin(), graph_.nodes().end(), sums_codes));
  return code_.let(type, must_round ? fmt::format("widen(narrow<{}>({}))", storage_type(map.type), call) : call);
}

// ---- Movement

std::string Emitter::emit(const op::Reshape& reshape, const Request& request) {
  const Index position = code_.position_of(request.at, dense_strides(reshape.shape));
  return element(request.operand(0), code_.coordinates_of(position, request.operand(0).shape()), request.guard);
}

std::string Emitter::emit(const op::Transpose& transpose, const Request& request) {
  Coordinates at(request.at.size());
  for (std::size_t axis = 0; axis < at.size(); ++axis) at[transpose.permutation[axis]] = request.at[axis];
  return element(request.operand(0), at, request.guard);
}

std::string Emitter::emit(const op::Broadcast& broadcast, const Request& request) {
  Coordinates at = request.at;
  for (std::size_t axis = 0; axis < at.size(); ++axis) {
    const Dim& size = request.operand(0).shape()[axis];
    if (size == broadcast.shape[axis] || size.is_constant()) continue;
    at[axis] = code_.variable(fmt::format("{} == 1 ? 0 : {}", code_.size(size), code_.text(at[axis])), size);
  }
  return element(request.operand(0), at, request.guard);
}

std::string Emitter::emit(const op::Slice& slice, const Request& request) {
  Coordinates at = request.at;
  for (std::size_t axis = 0; axis < at.size(); ++axis)
    at[axis] = at[axis] * slice.steps[axis] + Index(slice.starts[axis]);
  return element(request.operand(0), at, request.guard);
}

std::string Emitter::emit(const op::Pad& pad, const Request& request) {
  const Value x = request.operand(0);
  Coordinates at = request.at;
  Guard is_inside = kAlways;
  for (std::size_t axis = 0; axis < at.size(); ++axis) {
    if (pad.before[axis] == 0 && pad.after[axis] == 0) continue;
    at[axis] = at[axis] + Index(-pad.before[axis]);
    is_inside = code_.both(is_inside, code_.is_within(at[axis], x.shape()[axis]));
  }
  const std::string inside = element(x, at, code_.both(request.guard, is_inside));
  return choose(request.type(), is_inside, inside, element(request.operand(1), {}, request.guard));
}

std::string Emitter::emit(const op::Concat& concat, const Request& request) {
  std::string result = literal(request.type(), 0);
  Coordinates at = request.at;
  for (const Value part : request.node.inputs) {
    const Guard is_inside = code_.is_within(at[concat.axis], part.dim(concat.axis));
    result = choose(request.type(), is_inside, element(part, at, code_.both(request.guard, is_inside)), result);
    at[concat.axis] = at[concat.axis] + Index(-part.dim(concat.axis));
  }
  return result;
}

// ---- Indexing

Coordinates Emitter::locate(Value data, std::span<const Value> indices, std::int64_t axis, const Coordinates& at,
                            Guard& guard) {
  const Guard is_wanted = guard;
  const auto first = at.begin() + axis;
  const auto last = at.end() - (data.rank() - axis - std::ssize(indices));
  Coordinates place(at.begin(), first);
  for (const Value operand : indices) {
    const Dim& size = data.shape()[place.size()];
    const std::string given = broadcast_element(operand, Coordinates(first, last), is_wanted);
    const std::string index =
        code_.let("long long", fmt::format("wrap_index({}, {}, {}, p)", given, code_.size(size), is_wanted));
    guard = code_.both(guard, code_.let("bool", index + " >= 0"));
    place.push_back(code_.variable(index, size));
  }
  place.insert(place.end(), last, at.end());
  return place;
}

std::string Emitter::emit(const op::Gather& gather, const Request& request) {
  Guard guard = request.guard;
  const Coordinates at =
      locate(request.operand(0), std::span(request.node.inputs).subspan(1), gather.axis, request.at, guard);
  return element(request.operand(0), at, guard);
}

// ---- Reductions and contractions

std::string Emitter::fold(Reduction reduction, DType type, const Shape& extents, const Term& term) {
  const std::string total = code_.fresh_name();
  code_.line(fmt::format("{} {} = {};", arithmetic_type(type), total, neutral(reduction, type)));
  const auto add = [&](const Coordinates& at) {
    const std::string value = term(at);
    code_.line(fmt::format("{0} = {1}({0}, {2});", total, joiner(reduction, type), value));
  };
  if (const Dim count = product(extents); count.is_constant() && count.constant() <= kMostUnrolledTerms) {
    for (std::int64_t index = 0; index < count.constant(); ++index) add(code_.coordinates_of(index, extents));
    return total;
  }
  Coordinates at;
  for (const Dim& extent : extents) at.push_back(code_.open_loop(0, extent, 1, &extent == &extents.back() ? 4 : 1));
  add(at);
  for (std::size_t loop = 0; loop < extents.size(); ++loop) code_.close_loop();
  return total;
}

std::string Emitter::finish(const ir::Node& reduce, const std::string& total) {
  if (reduce.as<op::Reduce>()->reduction != Reduction::mean) return total;
  Dim count = 1;
  for (const std::int64_t axis : reduce.as<op::Reduce>()->axes) count = count * reduce.inputs[0].dim(axis);
  const std::string type = arithmetic_type(reduce.results[0].element);
  return code_.let(type, fmt::format("scalar::div<{}>({}, {})", type, total, code_.size(count)));
}

std::string Emitter::emit(const op::Reduce& reduce, const Request& request) {
  Shape extents;
  for (const std::int64_t axis : reduce.axes) extents.push_back(request.operand(0).dim(axis));
  return finish(request.node, fold(reduce.reduction, request.type(), extents, [&](const Coordinates& along) {
                  Coordinates at = request.at;
                  for (std::size_t index = 0; index < along.size(); ++index) at[reduce.axes[index]] = along[index];
                  return element(request.operand(0), at, request.guard);
                }));
}

// Moves `at` from an output position to the input position under `taps`, and says whether that is outside the padding.
Guard Emitter::slide(const ir::Window& window, Value x, const Coordinates& taps, Coordinates& at) {
  Guard is_inside = kAlways;
  for (std::size_t axis = 0; axis < window.size.size(); ++axis) {
    Index& position = at[axis + 1];
    position = position * window.strides[axis] + taps[axis] * window.dilations[axis] + Index(-window.before[axis]);
    is_inside = code_.both(is_inside, code_.is_within(position, x.shape()[axis + 1]));
  }
  return is_inside;
}

std::string Emitter::emit(const op::WindowReduce& pool, const Request& request) {
  return fold(pool.reduction, request.type(), shape_of(pool.window.size), [&](const Coordinates& taps) {
    Coordinates at = request.at;
    const Guard is_inside = slide(pool.window, request.operand(0), taps, at);
    const std::string value = element(request.operand(0), at, code_.both(request.guard, is_inside));
    return choose(request.type(), is_inside, value, neutral(pool.reduction, request.type()));
  });
}

std::string Emitter::scale_of(const ir::Node& product, Coordinates at, const Guard& guard) {
  const Value scales = product.inputs[2];
  for (std::size_t axis = 0; axis < at.size(); ++axis) {
    const Dim& count = scales.shape()[axis];
    at[axis] = count == 1 ? 0 : code_.divide(at[axis], floor_div(product.inputs[1].shape()[axis], count)).first;
  }
  return element(scales, at, guard);
}

std::string Emitter::times_weight(const Request& request, const std::string& x, const Coordinates& at) {
  const DType codes = request.operand(1).element();
  std::string weight = element(request.operand(1), at, request.guard);
  if (codes == DType::float8_e4m3fn) return fmt::format("from_e4m3({}) * from_e4m3({})", x, weight);
  if (ir::has_compressed_weights(request.node)) {
    weight = fmt::format("widen(narrow<{}>(from_code<{}, true>({}) * {}))", storage_type(request.type()),
                         bits_of(codes), weight, scale_of(request.node, at, request.guard));
  }
  return fmt::format("{}({}, {})", joiner(Reduction::product, request.type()), x, weight);
}

std::string Emitter::emit(const op::MatMul& /*matmul*/, const Request& request) {
  const Value a = request.operand(0);
  const Value b = request.operand(1);
  return fold(Reduction::sum, request.type(), {a.dim(-1)}, [&](const Coordinates& inner) {
    Coordinates left = request.at;
    Coordinates right(request.at.end() - b.rank(), request.at.end());
    left.back() = right[right.size() - 2] = inner[0];
    return times_weight(request, element(a, left, request.guard), right);
  });
}

std::string Emitter::under_tap(const ir::Node& conv, Coordinates at, const Coordinates& taps, const Guard& guard) {
  const op::Conv& options = *conv.as<op::Conv>();
  const Value x = conv.inputs[0];
  const Value weights = conv.inputs[1];
  const Index group =
      options.groups == 1 ? 0 : code_.divide(at.back(), floor_div(weights.dim(0), options.groups)).first;
  const Guard is_inside = code_.both(guard, slide(options.window, x, taps, at));
  at.back() = group * weights.dim(-1) + taps.back();
  const std::string value = element(x, at, is_inside);
  // A load that is not made gives zero by itself.
  const bool is_loaded = plan::strided(x).value_or(plan::Strided{x}).base.as<op::Input>() != nullptr;
  return is_loaded ? value : choose(x.element(), is_inside, value, literal(x.element(), 0));
}

std::string Emitter::emit(const op::Conv& /*conv*/, const Request& request) {
  const Value weights = request.operand(1);
  const Shape extents(weights.shape().begin() + 1, weights.shape().end());
  return fold(Reduction::sum, request.type(), extents, [&](Coordinates taps) {
    const std::string x = under_tap(request.node, request.at, taps, request.guard);
    taps.insert(taps.begin(), request.at.back());
    return times_weight(request, x, taps);
  });
}

std::string Emitter::emit(const op::ConvTranspose& conv, const Request& request) {
  const Value x = request.operand(0);
  const Value weights = request.operand(1);
  const ir::Window& window = conv.window;
  const Index& channel = request.at.back();
  const Index group = conv.groups == 1 ? 0 : code_.divide(channel, floor_div(weights.dim(0), conv.groups)).first;
  const Shape extents(weights.shape().begin() + 1, weights.shape().end());
  return fold(Reduction::sum, request.type(), extents, [&](Coordinates taps) {
    Coordinates at = request.at;
    Guard guard = request.guard;
    for (std::size_t axis = 0; axis < window.size.size(); ++axis) {
      const Index spread = at[axis + 1] + Index(window.before[axis]) + taps[axis] * -window.dilations[axis];
      guard = code_.both(guard, code_.is_within(spread, x.shape()[axis + 1] * window.strides[axis]));
      const auto [position, between] = code_.divide(spread, window.strides[axis]);
      guard = code_.both(guard, code_.is_within(between, 1));
      at[axis + 1] = position;
    }
    at.back() = group * weights.dim(-1) + taps.back();
    const std::string value = element(x, at, guard);
    taps.insert(taps.begin(), channel);
    return times_weight(request, value, taps);
  });
}

}  // namespace ingot::cuda
