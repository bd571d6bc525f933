#include "backends/cpu/tail.h"

#include <algorithm>
#include <utility>

#include "ir/builder.h"

namespace ingot::cpu {
namespace {

using Action = TailStep::Action;
using ir::Fn;
using ir::Value;

/// Where `value` is, if it is the whole of an operand or a constant, in order.
std::optional<Address> dense_address(const plan::Region& region, Value value) {
  if (const std::optional<std::size_t> operand = dense_operand(region, value)) return Address{.operand = *operand};
  const std::optional<plan::Strided> view = plan::strided(value);
  if (!view || view->base.constant() == nullptr || !plan::is_dense(*view, value.shape())) return std::nullopt;
  return Address{.kind = Address::Kind::constant, .constant = view->base.constant()->data()};
}

/// Takes `value = function(inner, number)` apart.
std::optional<float> peel(Value& value, Fn function) {
  const ir::Node& node = value.node();
  const std::optional<double> number = node.is(function) ? ir::uniform_value(node.inputs[1]) : std::nullopt;
  if (!number) return std::nullopt;
  value = node.inputs[0];
  return static_cast<float>(*number);
}

std::optional<Action> action_of(Fn function, DType type) {
  if (type == DType::int32 && function == Fn::add) return Action::add_whole;
  if (type == DType::int32 && function == Fn::sub) return Action::sub_whole;
  if (type != DType::float32) return std::nullopt;
  // clang-format off
  switch (function) {
    case Fn::add: return Action::add;
    case Fn::sub: return Action::sub;
    case Fn::mul: return Action::mul;
    case Fn::div: return Action::div;
    case Fn::min: return Action::min;
    case Fn::max: return Action::max;
    default: return std::nullopt;
  }
  // clang-format on
}

}  // namespace

std::optional<Tail> Tail::of(const plan::Region& region, const Machine& machine) {
  Tail tail(region, machine);
  const auto users = ir::users_of(region.graph);
  Value x = region.anchor->result();
  for (; x != region.graph.outputs()[0].value; x = users[x.id()][0]->result()) {
    if (users[x.id()].size() != 1 || !tail.add(*users[x.id()][0], x)) return std::nullopt;
  }
  if (is_code(x.element()) && tail.holds_float_) tail.add_step(Action::to_byte);
  tail.result_bytes_ = static_cast<std::int64_t>(size_of(x.element()));
  if (x.element() == DType::float16 || tail.steps_.size() > std::tuple_size_v<decltype(Bound::steps_)>)
    return std::nullopt;
  return tail;
}

bool Tail::add(const ir::Node& node, Value x) {
  const auto* map = node.as<ir::op::Map>();
  if (map == nullptr || node.inputs.size() > 2) return false;
  if (map->function == Fn::cast) return add_cast(map->type);
  if (node.inputs.size() == 1) {
    calls_.push_back({steps_.size(), machine_->kernels.find_map(map->function)});
    return x.element() == DType::float32 && calls_.back().kernel != nullptr;
  }

  const bool is_first = node.inputs[0] == x;
  const Value other = node.inputs[is_first ? 1 : 0];
  if (map->function == Fn::quantize) {
    return is_first && is_code(map->type) &&
           add_step(map->type == DType::int8 ? Action::quantize_signed : Action::quantize_unsigned, other);
  }
  const std::optional<Action> action = action_of(map->function, x.element());
  if (!action || (!is_first && (map->function == Fn::sub || map->function == Fn::div))) return false;
  if (action == Action::max && ir::uniform_value(other) == 0) return add_step(Action::relu);
  return add_step(*action, other) || (action == Action::add && add_codes(other));
}

// Codes and 16-bit floats are held as the numbers that they are.
bool Tail::add_cast(DType to) {
  if (to != DType::float32 && to != DType::float16) return false;
  if (!std::exchange(holds_float_, true)) add_step(Action::to_float);
  return to == DType::float32 || add_step(Action::round_to_half);
}

bool Tail::add_codes(Value numbers) {
  const float scale = peel(numbers, Fn::mul).value_or(1);
  const float zero =
      numbers.node().is(Fn::add) ? -peel(numbers, Fn::add).value_or(0) : peel(numbers, Fn::sub).value_or(0);
  if (!numbers.node().is(Fn::cast)) return false;
  const Value codes = numbers.node().inputs[0];
  const std::optional<Address> address = dense_address(*region_, codes);
  if (!address || !is_code(codes.element()) || codes.shape() != region_->anchor->result().shape()) return false;
  const Action action = codes.element() == DType::int8 ? Action::add_signed_codes : Action::add_unsigned_codes;
  steps_.push_back({{.action = action, .kind = TailStep::Operand::full, .zero = zero, .scale = scale}, address});
  return true;
}

bool Tail::add_step(Action action, Value operand) {
  Step added{{.action = action}};
  if (operand) {
    const Shape& shape = region_->anchor->result().shape();
    if (operand.size() == 1) {
      added.step.kind = TailStep::Operand::scalar;
    } else if (operand.dim(-1) == shape.back() && operand.size() == shape.back()) {
      added.step.kind = TailStep::Operand::per_channel;
    } else if (operand.shape() == shape) {
      added.step.kind = TailStep::Operand::full;
    } else {
      return false;
    }
    added.operand = dense_address(*region_, operand);
    if (!added.operand) return false;
    added.number = ir::uniform_value(operand);
  }
  if (!join_with_last(added)) steps_.push_back(added);
  return true;
}

bool Tail::join_with_last(const Step& next) {
  if (steps_.empty() || (!calls_.empty() && calls_.back().position == steps_.size())) return false;
  Step& last = steps_.back();
  const auto is_per_channel = [](const Step& each, Action action) {
    return each.step.action == action && each.step.kind == TailStep::Operand::per_channel;
  };
  if (is_per_channel(last, Action::mul) && is_per_channel(next, Action::add)) {
    last.step.action = Action::mul_add;
    last.second_operand = next.operand;
    return true;
  }
  if (last.step.action != Action::quantize_unsigned || !last.number) return false;
  if (next.step.action == Action::to_byte && last.number == 0) {
    last = {{.action = Action::to_unsigned_byte}};
    return true;
  }
  if (next.step.action != Action::add || next.number != -*last.number) return false;
  last = {{.action = Action::round_as_unsigned, .zero = static_cast<float>(*last.number)}};
  return true;
}

Tail::Bound::Bound(const Tail& tail, const plan::Buffers& buffers, std::int64_t channels)
    : tail_(tail), result_(static_cast<std::byte*>(buffers.results.front())), channels_(channels) {
  std::transform(tail.steps_.begin(), tail.steps_.end(), steps_.begin(), [&](Step each) {
    if (each.operand) each.step.data = each.operand->in(buffers);
    if (each.second_operand) each.step.more_data = each.second_operand->in(buffers);
    return each.step;
  });
}

void Tail::Bound::prefetch(const Patch& patch) const {
  constexpr std::int64_t kLineBytes = 64;
  const auto fetch = [&](const void* data, std::int64_t bytes) {
    for (std::int64_t row = patch.row; row < patch.row + patch.rows; ++row) {
      const std::byte* const first = static_cast<const std::byte*>(data) + (row * channels_ + patch.channel) * bytes;
      for (std::int64_t i = 0; i < patch.channels * bytes; i += kLineBytes) __builtin_prefetch(first + i, 0, 2);
    }
  };
  for (const TailStep& step : std::span(steps_).first(tail_.steps_.size())) {
    const bool reads_codes = step.action == Action::add_signed_codes || step.action == Action::add_unsigned_codes;
    if (step.kind == TailStep::Operand::full) fetch(step.data, reads_codes ? 1 : sizeof(float));
  }
  fetch(result_, tail_.result_bytes_);
}

void Tail::Bound::finish(const Patch& patch, std::int32_t* values) const {
  const std::int64_t stride = stride_for(patch.channels);
  TailPatch part{.values = values,
                 .values_stride = stride,
                 .rows = patch.rows,
                 .columns = patch.channels,
                 .start = patch.row * channels_ + patch.channel,
                 .channel = patch.channel,
                 .channels = channels_,
                 .target = values,
                 .target_stride = stride};
  const TailStep* next = steps_.data();
  for (const Call& call : tail_.calls_) {
    part.steps = {next, steps_.data() + call.position};
    next += part.steps.size();
    tail_.machine_->integers.finish(part);
    const void* const operand = values;
    call.kernel(&operand, values, patch.rows * stride);
  }
  part.steps = {next, steps_.data() + tail_.steps_.size()};
  part.target = result_ + part.start * tail_.result_bytes_;
  part.target_stride = channels_;
  part.to_bytes = tail_.result_bytes_ == 1;
  tail_.machine_->integers.finish(part);
}

}  // namespace ingot::cpu
