#include "runtime/state.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace ingot::runtime {
namespace {

// A cache starts with room for this many positions, unless all the caches together would then pass the bytes below.
constexpr std::int64_t kFirstPositions = 1024;
constexpr std::size_t kFirstBytes = std::size_t{256} << 20;

void bind_state(ir::Value input, const Ints& shape, Bindings& bindings) {
  const std::string& name = input.as<ir::op::Input>()->name;
  for (std::int64_t axis = 0; axis < input.rank(); ++axis) {
    const Dim& dim = input.dim(axis);
    const std::int64_t size = shape[axis];
    if (size < dim.least() || size > dim.most()) {
      fail(ErrorCode::invalid_argument,
           R"(the state "{}" has reached {} along its axis of size {}, and the engine was built for {}..{}; reset )"
           "the context, or build again with a range that holds it (--shape)",
           name, size, dim.to_string(), dim.least(), dim.most());
    }
    if (dim.symbol() == nullptr) continue;
    if (const std::int64_t bound = bindings.try_emplace(dim.symbol()->name, size).first->second; bound != size) {
      fail(ErrorCode::invalid_argument,
           R"({} is {} in the state "{}" and {} in this step; keep it the same, or reset the context first)",
           dim.symbol()->name, size, name, bound);
    }
  }
}

}  // namespace

StateStore::StateStore(const Workplace& workplace) : workplace_(workplace) {
  const PortableModel& model = workplace.engine().model();
  const std::size_t count = model.states.size();
  const std::size_t first_input = model.graph.inputs().size() - count;
  first_output_ = model.graph.outputs().size() - count;
  for (std::size_t index = 0; index < count; ++index) {
    held_.push_back({.state = &model.states[index],
                     .input = model.graph.inputs()[first_input + index],
                     .output = model.graph.outputs()[first_output_ + index].value});
  }
}

void StateStore::begin(std::vector<Tensor>& inputs, Bindings& bindings) {
  inputs.reserve(inputs.size() + held_.size());
  for (Held& held : held_) {
    if (!has_begun_) start(held, bindings);
    bind_state(held.input, held.value.shape(), bindings);
    inputs.push_back(held.value);
  }
}

void StateStore::start(Held& held, const Bindings& bindings) {
  const Ints shape = evaluate(held.state->first, bindings);
  const DType type = held.input.element();
  const std::vector<std::byte> zeros(element_count(shape) * size_of(type));
  void* address = reserve(held.current, held.state->grows_in_place() ? roomy_bytes(held, shape) : zeros.size());
  held.value = Tensor(type, shape, address, workplace_.engine().device().location);
  if (!zeros.empty()) workplace_.queue().copy(address, zeros.data(), zeros.size());
}

std::optional<Tensor> StateStore::room(std::size_t output, DType type, const Ints& shape) {
  if (output < first_output_) return std::nullopt;
  Held& held = held_[output - first_output_];
  const std::size_t bytes = element_count(shape) * size_of(type);
  void* address = held.current.memory.get();
  if (!held.state->grows_in_place()) {
    address = reserve(held.spare, bytes);
  } else if (bytes > held.current.capacity) {
    address = reserve(held.spare, roomy_bytes(held, shape));
  }
  return Tensor(type, shape, address, workplace_.engine().device().location);
}

void StateStore::commit(std::vector<Tensor>& outputs) {
  for (std::size_t index = 0; index < held_.size(); ++index) {
    Held& held = held_[index];
    held.value = std::move(outputs[first_output_ + index]);
    if (held.value.data() != held.current.memory.get()) std::swap(held.current, held.spare);
  }
  outputs.resize(first_output_);
  has_begun_ = true;
}

bool StateStore::is_at_fixed_start() const {
  const auto starts_empty = [](const Held& held) { return product(held.state->first) == 0; };
  return !has_begun_ && std::none_of(held_.begin(), held_.end(), starts_empty);
}

void StateStore::reserve_largest() {
  for (Held& held : held_) {
    Ints shape;
    for (const Dim& dim : held.output.shape()) shape.push_back(dim.most() == kUnbounded ? dim.usual() : dim.most());
    if (!held.state->grows_in_place() || roomy_bytes(held, shape) <= held.current.capacity) continue;
    void* address = reserve(held.spare, roomy_bytes(held, shape));
    if (has_begun_) {
      workplace_.queue().copy(address, held.value.data(), held.value.bytes());
      held.value = Tensor(held.value.type(), held.value.shape(), address, held.value.location());
    }
    std::swap(held.current, held.spare);
  }
}

void StateStore::drop_outgrown() {
  for (Held& held : held_) {
    if (held.state->grows_in_place()) held.spare = {};
  }
}

// No buffer is empty, so that each has an address of its own.
void* StateStore::reserve(Buffer& buffer, std::size_t bytes) const {
  return workplace_.reserve(buffer, std::max(bytes, plan::kBufferAlignment),
                            *workplace_.engine().plan().backends.front());
}

std::size_t StateStore::roomy_bytes(const Held& held, const Ints& shape) const {
  const std::size_t row = element_count(std::span(shape).subspan(1)) * size_of(held.input.element());
  if (row == 0) return 0;
  const auto first = std::min(kFirstPositions, static_cast<std::int64_t>(kFirstBytes / held_.size() / row));
  return row * std::max(shape[0], std::min(std::max(2 * shape[0], first), held.output.dim(0).most()));
}

}  // namespace ingot::runtime
