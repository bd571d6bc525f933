#include "runtime/executor.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "base/error.h"
#include "base/interruption.h"
#include "ir/builder.h"
#include "ir/custom.h"
#include "ir/nested.h"
#include "plan/backends.h"
#include "runtime/inputs.h"

namespace ingot::runtime {
namespace {

constexpr std::size_t kMostDeferredParts = 64;
constexpr std::size_t kMostSpareBytes = std::size_t{1} << 20;

// Outputs up to this size share an allocation, all of which lives as long as any of them.
constexpr std::size_t kMostSharingBytes = std::size_t{256} << 10;

std::size_t share_of(std::size_t bytes) { return (bytes / 256 + 1) * 256; }

bool is_aligned(const void* address) { return reinterpret_cast<std::uintptr_t>(address) % plan::kBufferAlignment == 0; }

bool overlap(const Tensor& a, const Tensor& b) {
  const auto first = reinterpret_cast<std::uintptr_t>(a.data());
  const auto second = reinterpret_cast<std::uintptr_t>(b.data());
  return first < second + b.bytes() && second < first + a.bytes();
}

bool gives_device_memory(const Run& run) {
  const auto on_device = [](const Tensor& input) { return !input.location().on_host(); };
  return run.kind == Run::Outputs::passing ||
         (run.kind == Run::Outputs::for_caller &&
          std::any_of(run.model_inputs.begin(), run.model_inputs.end(), on_device));
}

// No launch writes to its own operands, so repeating one changes nothing. The passes of a loop add up.
void time_calls(const Instance& instance, plan::Queue& queue, std::vector<LaunchTime>& profile) {
  constexpr int kRepeats = 10;
  for (std::size_t index = 0; index < instance.calls().size(); ++index) {
    plan::Call call = instance.calls()[index];
    call.follows.reset();
    const std::vector<plan::Call> repeats(kRepeats, call);
    const auto recording = queue.record(repeats);
    // Emptying a GPU's cache also hides the wait for the host. A CPU's would take far longer than most launches do.
    const auto once = [&] { return queue.time([&] { recording->replay(); }, queue.own_stream() != nullptr); };
    const plan::Step* step = &instance.step_of(index);
    const auto known =
        std::find_if(profile.begin(), profile.end(), [&](const LaunchTime& time) { return time.step == step; });
    (known != profile.end() ? *known : profile.emplace_back(LaunchTime{step})).microseconds +=
        std::min(once(), once()) / kRepeats;
  }
}

}  // namespace

Workplace::Workplace(const Engine& engine) : engine_(engine), queue_(&queue_of(*engine.plan().backends.front())) {}

plan::Queue& Workplace::queue_of(plan::Backend& backend) {
  std::unique_ptr<plan::Queue>& queue = queues_[&backend];
  if (!queue) queue = backend.make_queue();
  return *queue;
}

// Growing by half again keeps a slow climb in sizes from allocating every time.
void* Workplace::reserve(Buffer& buffer, std::size_t bytes, plan::Backend& backend) const {
  if (buffer.memory && bytes <= buffer.capacity) return buffer.memory.get();
  queue().wait();
  const std::size_t roomy = std::max(bytes, buffer.capacity + std::min(buffer.capacity / 2, std::size_t{256} << 20));
  buffer = {};
  try {
    buffer = {backend.allocate(roomy), roomy, run_};
  } catch (const Error& error) {
    if (error.code() != ErrorCode::out_of_memory || roomy == bytes) throw;
    buffer = {backend.allocate(bytes), bytes, run_};
  }
  return buffer.memory.get();
}

void Workplace::undo_growth(Buffer& buffer) const {
  if (!buffer.memory || buffer.run != run_) return;
  queue().wait();
  buffer = {};
}

void Workplace::undo_growth() {
  for (auto& [backend, arena] : arenas_) undo_growth(arena);
}

/// The machine on which one nested stage is carried out.
class Executor::Nesting final : public ir::Machine {
 public:
  Nesting(Executor& outer, const plan::Stage& stage, const Run& run)
      : outer_(outer), workplace_(outer.workplace_), stage_(stage), run_(run) {}

  std::vector<Tensor> run(const ir::Graph& subgraph, const std::vector<Tensor>& inputs,
                          const Bindings& outer) override {
    const bool is_first = ir::subgraphs_of(stage_.nested->nodes().back()->op).front().get() == &subgraph;
    return run_plan(stage_.inner_plans[is_first ? 0 : 1], nullptr, inputs, ir::bind_inputs(subgraph, inputs, outer));
  }

  std::vector<Tensor> run_deferred(const ir::Node& /*node*/, const std::vector<Tensor>& keys,
                                   const std::vector<Tensor>& inputs) override {
    const std::shared_ptr<const Specialised> part = workplace_.engine().specialised(stage_.nested, keys);
    const auto is_deferred = [](const auto& entry) { return entry.second.part != nullptr; };
    if (static_cast<std::size_t>(std::count_if(outer_.inner_.begin(), outer_.inner_.end(), is_deferred)) >
        kMostDeferredParts) {
      workplace_.queue().wait();
      std::erase_if(outer_.inner_, is_deferred);
    }
    return run_plan(part->plan, part, inputs, ir::bind_inputs(part->graph, inputs, {}));
  }

  const ir::Evaluator& evaluator() const override { return plan::ref_evaluator(); }

  Tensor to_host(const Tensor& tensor) override {
    if (tensor.location().on_host()) return tensor;
    Tensor copy(tensor.type(), tensor.shape());
    workplace_.queue().copy(copy.data(), tensor.data(), tensor.bytes());
    workplace_.queue().wait();
    return copy;
  }

  Tensor allocate(DType type, const Ints& shape) override {
    const plan::Memory memory = workplace_.queue().allocate(element_count(shape) * size_of(type));
    return {type, shape, memory.get(), workplace_.engine().device().location, memory};
  }

  void copy(void* target, const Tensor& source) override {
    workplace_.queue().copy(target, source.data(), source.bytes());
  }

  bool has_gpu() const override { return !workplace_.engine().device().location.on_host(); }
  void lend_stream(const std::function<void(void*)>& work) override { workplace_.queue().lend_stream(work); }

 private:
  std::vector<Tensor> run_plan(const plan::Plan& plan, const std::shared_ptr<const Specialised>& part,
                               const std::vector<Tensor>& inputs, Bindings bindings) {
    Inner& inner = outer_.inner_[&plan];
    if (!inner.executor) inner = {part, std::make_unique<Executor>(plan, workplace_)};
    std::vector<Tensor> outputs(plan.output_slots.size());
    // A profile lists the steps of the engine's own plan, which a deferred part is not in.
    inner.executor->execute({inputs, outputs, Run::Outputs::passing, run_.model_inputs, part ? nullptr : run_.profile},
                            std::move(bindings));
    return outputs;
  }

  Executor& outer_;
  Workplace& workplace_;
  const plan::Stage& stage_;
  const Run& run_;
};

Executor::Executor(const plan::Plan& plan, Workplace& workplace)
    : plan_(plan),
      workplace_(workplace),
      instances_(plan.stages.size()),
      slots_(plan.slots.size()),
      addresses_(plan.slots.size()) {
  for (std::size_t index = 0; index < plan.output_slots.size(); ++index) {
    slots_[plan.output_slots[index]].output = static_cast<std::ptrdiff_t>(index);
  }
  for (const plan::Stage& stage : plan.stages) {
    for (const plan::SizeRead& read : stage.reads) {
      if (!read.has_own_slot) continue;
      slots_[read.slot].shared =
          workplace.queue_of(*plan.backends[stage.backend]).allocate_shared(sizeof(std::int64_t));
    }
  }
}

Executor::~Executor() = default;

void Executor::execute(const Run& run, Bindings bindings) {
  for (std::size_t index = 0; index < run.inputs.size(); ++index) {
    const Tensor& input = run.inputs[index];
    set_source(slots_[plan_.input_slots[index]], input.data(), input.location().on_host(), input.bytes());
  }
  std::vector<Tensor> held;  // The results of nested nodes.
  for (std::size_t index = 0; index < plan_.stages.size(); ++index) {
    check_interruption();
    const plan::Stage& stage = plan_.stages[index];
    if (stage.nested) {
      execute_nested(stage, run, bindings, held);
    } else {
      execute_steps(index, run, bindings);
    }
    if (!stage.reads.empty()) read_sizes(stage, bindings);
    if (!stage.counts.empty()) trim_outputs(stage, run, bindings);
  }
  for (std::size_t index = 0; index < run.outputs.size(); ++index) {
    const Slot& slot = slots_[plan_.output_slots[index]];
    void* target = run.outputs[index].data();
    if (slot.source != target) workplace_.queue().copy(target, slot.source, slot.bytes);
  }
}

void Executor::undo_growth() {
  for (Slot& slot : slots_) {
    for (Buffer& buffer : slot.own) workplace_.undo_growth(buffer);
  }
  for (const auto& [plan, inner] : inner_) {
    if (inner.executor) inner.executor->undo_growth();
  }
}

void Executor::execute_steps(std::size_t index, const Run& run, const Bindings& bindings) {
  const plan::Stage& stage = plan_.stages[index];
  plan::Backend& backend = *plan_.backends[stage.backend];
  const bool on_host = backend.device().location.on_host();
  Instance& instance = instance_for(index, run, bindings);
  for (const std::size_t slot : stage.input_slots) addresses_[slot] = bring(slots_[slot], on_host);
  // Copies from the device must have landed, and those to it must have left the buffers that this stage writes.
  if (on_host) workplace_.queue().wait();
  SharedBlock block = block_for_outputs(stage, instance, run);
  for (std::size_t output = 0; output < stage.output_slots.size(); ++output) {
    const std::size_t slot = stage.output_slots[output];
    addresses_[slot] = make_room(slot, instance.output_shape(output), stage.has_count[output], on_host, run, block);
  }
  instance.address(workplace_.arena_of(backend, instance.arena_bytes()), addresses_);
  if (run.profile != nullptr) {
    time_calls(instance, workplace_.queue_of(backend), *run.profile);
  } else if (on_host) {
    instance.run_on_host(workplace_.queue_of(backend));
  } else {
    instance.run(workplace_.queue_of(backend));
  }
}

void Executor::execute_nested(const plan::Stage& stage, const Run& run, Bindings& bindings, std::vector<Tensor>& held) {
  test_checks(stage, run, bindings);
  const ir::Graph& graph = *stage.nested;
  const ir::Node& node = *graph.nodes().back();
  const Location device = workplace_.engine().device().location;
  const auto* custom = node.as<ir::op::Custom>();
  const bool has_kernel = custom != nullptr && custom->bound->definition.cuda && !device.on_host();
  std::vector<Tensor> operands;
  for (const ir::Value operand : node.inputs) {
    if (operand.constant() != nullptr) {
      operands.push_back(has_kernel ? uploaded(*operand.constant()) : *operand.constant());
      continue;
    }
    if (const std::optional<Shape> dims = contents(operand)) {
      operands.push_back(tensor_of_ints(operand.element(), evaluate(operand.shape(), {}), evaluate(*dims, bindings)));
      continue;
    }
    const std::size_t input = std::find(graph.inputs().begin(), graph.inputs().end(), operand) - graph.inputs().begin();
    Slot& slot = slots_[stage.input_slots[input]];
    // What a loop's body reads goes to the device once, not in every pass.
    const bool is_brought = has_kernel || (node.is<ir::op::Loop>() && operands.size() >= 2);
    operands.emplace_back(operand.element(), evaluate(operand.shape(), bindings),
                          is_brought ? bring(slot, device.on_host()) : slot.source,
                          !is_brought && slot.is_on_host ? Location{} : device);
  }

  Nesting machine(*this, stage, run);
  const std::vector<Tensor> results = ir::run_nested(node, operands, bindings, machine);
  for (std::size_t output = 0; output < stage.output_slots.size(); ++output) {
    const Tensor& result = held.emplace_back(results[graph.outputs()[output].value.index()]);
    Slot& slot = slots_[stage.output_slots[output]];
    set_source(slot, result.data(), result.location().on_host(), result.bytes());
    if (slot.output >= 0) prepare_output(slot, result.type(), result.shape(), run);
  }
}

Tensor Executor::uploaded(const Tensor& constant) {
  plan::Memory& memory = uploaded_[&constant];
  if (!memory) {
    memory = plan_.backends.front()->allocate(constant.bytes());
    workplace_.queue().copy(memory.get(), constant.data(), constant.bytes());
  }
  return {constant.type(), constant.shape(), memory.get(), workplace_.engine().device().location};
}

Instance& Executor::instance_for(std::size_t index, const Run& run, const Bindings& bindings) {
  const plan::Stage& stage = plan_.stages[index];
  key_.clear();
  for (const std::string& symbol : stage.symbols) {
    const auto bound = bindings.find(symbol);
    ensure(bound != bindings.end(), "a stage mentions a symbol that nothing binds");
    key_.push_back(bound->second);
  }
  if (Instance* known = instances_[index].find(key_)) return *known;
  test_checks(stage, run, bindings);
  const bool is_step = static_cast<bool>(run.state_room);
  if (Instance* adapted = is_step ? instances_[index].adapt(key_, bindings) : nullptr) return *adapted;
  return instances_[index].add(key_, std::make_unique<Instance>(plan_, stage, bindings, is_step));
}

void Executor::test_checks(const plan::Stage& stage, const Run& run, const Bindings& bindings) const {
  for (const Check& check : stage.checks) {
    if (check.holds(bindings)) continue;
    fail(ErrorCode::invalid_argument, "the model cannot take the inputs {}: {}",
         describe_inputs(workplace_.engine().model().graph, run.model_inputs), check.explain(bindings));
  }
}

void Executor::read_sizes(const plan::Stage& stage, Bindings& bindings) {
  sizes_.resize(stage.reads.size());
  for (std::size_t index = 0; index < sizes_.size(); ++index) {
    const Slot& slot = slots_[stage.reads[index].slot];
    if (!slot.shared) workplace_.queue().copy(&sizes_[index], slot.source, sizeof(std::int64_t));
  }
  workplace_.queue().wait();
  for (std::size_t index = 0; index < sizes_.size(); ++index) {
    const plan::SizeRead& read = stage.reads[index];
    if (const plan::Memory& shared = slots_[read.slot].shared)
      sizes_[index] = *static_cast<const std::int64_t*>(shared.get());
    if (sizes_[index] < read.symbol.least || sizes_[index] > read.symbol.most) {
      fail(ErrorCode::invalid_argument, "{}: the inputs give {} the value {}, which is out of its range", read.label,
           read.symbol.name, sizes_[index]);
    }
    bindings[read.symbol.name] = sizes_[index];
  }
}

void Executor::trim_outputs(const plan::Stage& stage, const Run& run, const Bindings& bindings) {
  for (std::size_t output = 0; output < stage.output_slots.size(); ++output) {
    if (!stage.has_count[output]) continue;
    const ir::Type& type = plan_.slots[stage.output_slots[output]];
    Slot& slot = slots_[stage.output_slots[output]];
    const Ints shape = evaluate(type.shape, bindings);
    slot.bytes = element_count(shape) * size_of(type.element);
    if (slot.output < 0) continue;
    Tensor& tensor = run.outputs[slot.output];
    if (tensor.data() == slot.source) {
      tensor = Tensor(type.element, shape, slot.source, tensor.location(), std::make_shared<Tensor>(tensor));
    } else {
      prepare_output(slot, type.element, shape, run);
    }
  }
}

void Executor::set_source(Slot& slot, void* address, bool on_host, std::size_t bytes) {
  slot.source = address;
  slot.is_on_host = on_host;
  slot.bytes = bytes;
  slot.usable = {};
  if (is_aligned(address)) slot.usable[on_host ? 1 : 0] = address;
}

// Every back end after the first is on the host.
void* Executor::own_memory(Slot& slot, std::size_t bytes, bool on_host) {
  return workplace_.reserve(slot.own[on_host ? 1 : 0], bytes,
                            on_host ? *plan_.backends.back() : *plan_.backends.front());
}

void* Executor::bring(Slot& slot, bool on_host) {
  void*& usable = slot.usable[on_host ? 1 : 0];
  if (usable == nullptr) {
    usable = own_memory(slot, slot.bytes, on_host);
    workplace_.queue().copy(usable, slot.source, slot.bytes);
  }
  return usable;
}

// Taking and returning device memory costs microseconds, however little it is.
Executor::SharedBlock Executor::block_for_outputs(const plan::Stage& stage, const Instance& instance,
                                                  const Run& run) const {
  if (stage.output_slots.size() < 2 || run.kind != Run::Outputs::for_caller || run.state_room ||
      !gives_device_memory(run))
    return {};
  std::size_t total = 0;
  for (std::size_t output = 0; output < stage.output_slots.size(); ++output) {
    const std::size_t slot = stage.output_slots[output];
    const std::size_t bytes = element_count(instance.output_shape(output)) * size_of(plan_.slots[slot].element);
    if (slots_[slot].output >= 0 && bytes <= kMostSharingBytes) total += share_of(bytes);
  }
  return total == 0 ? SharedBlock{} : SharedBlock{workplace_.queue().allocate_for_caller(total)};
}

void* Executor::make_room(std::size_t index, const Ints& shape, bool is_bound, bool on_host, const Run& run,
                          SharedBlock& block) {
  Slot& slot = slots_[index];
  const DType type = plan_.slots[index].element;
  const std::size_t bytes = element_count(shape) * size_of(type);
  void* address = slot.shared.get();
  // Where `shape` is only a bound, the output is mostly prepared afterwards, and costs a copy.
  const bool may_prepare = !is_bound || (bytes <= kMostSpareBytes && gives_device_memory(run) && !run.state_room);
  if (slot.output >= 0 && may_prepare) {
    const auto from_block = [&]() -> const Tensor& {
      slot.is_state = false;
      void* start = static_cast<char*>(block.memory.get()) + std::exchange(block.used, block.used + share_of(bytes));
      return run.outputs[slot.output] = Tensor(type, shape, start, workplace_.engine().device().location, block.memory);
    };
    const Tensor& output =
        block.memory && bytes <= kMostSharingBytes ? from_block() : prepare_output(slot, type, shape, run);
    const bool hides_input = !slot.is_state && std::any_of(run.inputs.begin(), run.inputs.end(),
                                                           [&](const Tensor& input) { return overlap(input, output); });
    if (output.location().on_host() == on_host && is_aligned(output.data()) && !hides_input) address = output.data();
  }
  if (address == nullptr) address = own_memory(slot, bytes, on_host);
  set_source(slot, address, on_host, bytes);
  return address;
}

const Tensor& Executor::prepare_output(Slot& slot, DType type, const Ints& shape, const Run& run) const {
  const std::size_t output = slot.output;
  Tensor& tensor = run.outputs[output];
  const std::optional<Tensor> room = run.state_room ? run.state_room(output, type, shape) : std::nullopt;
  slot.is_state = room.has_value();
  if (room) return tensor = *room;
  const Location device = workplace_.engine().device().location;
  if (run.kind == Run::Outputs::given) {
    const std::string& name = workplace_.engine().model().graph.outputs()[output].name;
    if (run.place != nullptr) tensor = (*run.place)(output, type, shape);
    check_place(tensor, "output", name, device);
    if (tensor.type() == type && tensor.shape() == shape) return tensor;
    fail(ErrorCode::invalid_argument, "the buffer for output \"{}\" is {}{}, but it must be {}{}", name,
         name_of(tensor.type()), to_string(tensor.shape()), name_of(type), to_string(shape));
  }
  const bool is_passing = run.kind == Run::Outputs::passing;
  if (!gives_device_memory(run)) return tensor = slot.for_caller.take(type, shape);
  const std::size_t bytes = element_count(shape) * size_of(type);
  const plan::Memory memory =
      is_passing ? workplace_.queue().allocate(bytes) : workplace_.queue().allocate_for_caller(bytes);
  return tensor = Tensor(type, shape, memory.get(), device, memory);
}

}  // namespace ingot::runtime
