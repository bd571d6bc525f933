// Runs one plan. A context has an executor for the engine's plan, which has further ones for the plans inside it.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/context.h"
#include "runtime/instance.h"
#include "runtime/recycler.h"

namespace ingot::runtime {

/// Memory of the context's own, which only grows.
struct Buffer {
  plan::Memory memory;
  std::size_t capacity = 0;
  std::uint64_t run = 0;  ///< The number of the one that last made it grow.
};

/// What all the executors of a context share. Stages run one after another, so one arena for each back end serves all.
class Workplace {
 public:
  explicit Workplace(const Engine& engine);

  const Engine& engine() const { return engine_; }
  /// That of the engine's device, which does all the copies.
  plan::Queue& queue() const { return *queue_; }
  plan::Queue& queue_of(plan::Backend& backend);
  void* arena_of(plan::Backend& backend, std::size_t bytes) { return reserve(arenas_[&backend], bytes, backend); }
  void* reserve(Buffer& buffer, std::size_t bytes, plan::Backend& backend) const;

  void begin_run() { ++run_; }
  /// Frees the buffer, or the arenas, if the latest run made it grow. What older runs reserved stays, since a graph
  /// that the caller captured may point there.
  void undo_growth(Buffer& buffer) const;
  void undo_growth();

 private:
  const Engine& engine_;
  std::uint64_t run_ = 0;
  std::map<const plan::Backend*, std::unique_ptr<plan::Queue>> queues_;
  std::map<const plan::Backend*, Buffer> arenas_;
  plan::Queue* queue_;
};

struct Run {
  enum class Outputs : std::uint8_t {
    given,       ///< In `outputs` already.
    for_caller,  ///< To be allocated: on the host if all the inputs are there, else on the device.
    passing,     ///< To be allocated on the device, and dropped before the outermost run ends.
  };

  const std::vector<Tensor>& inputs;
  std::vector<Tensor>& outputs;
  Outputs kind = Outputs::given;
  const std::vector<Tensor>& model_inputs = inputs;  ///< Those that the caller gave the outermost run.
  std::vector<LaunchTime>* profile = nullptr;
  /// Set when a model with state takes a step. It gives the place for each output that is state, which for an Append
  /// may start at its head. Sizes then change with each step, so the last recording is adapted and not kept.
  std::function<std::optional<Tensor>(std::size_t output, DType, const Ints& shape)> state_room = {};
  /// If set, it gives the outputs that are `given`.
  const PlaceOutput* place = nullptr;
};

class Executor {
 public:
  Executor(const plan::Plan& plan, Workplace& workplace);
  ~Executor();

  /// Queues all the work, and waits only for what the host must read.
  void execute(const Run& run, Bindings bindings);
  /// See `Workplace::undo_growth`.
  void undo_growth();

 private:
  class Nesting;

  /// Where a slot's value is during one run. Both arrays are indexed by whether the place is the host.
  struct Slot {
    void* source = nullptr;  // Where it was given or written.
    bool is_on_host = true;
    std::size_t bytes = 0;
    std::array<void*, 2> usable{};  // Aligned, and holding the value.
    std::array<Buffer, 2> own;
    std::ptrdiff_t output = -1;  // Its position among the plan's outputs.
    bool is_state = false;
    Recycler for_caller;
    plan::Memory shared;  // If it is a size that the host reads, and a launch writes.
  };

  struct SharedBlock {
    plan::Memory memory;
    std::size_t used = 0;
  };

  struct Inner {
    std::shared_ptr<const Specialised> part;  // Null for a subgraph, whose plan is in this one.
    std::unique_ptr<Executor> executor;
  };

  void execute_steps(std::size_t index, const Run& run, const Bindings& bindings);
  void execute_nested(const plan::Stage& stage, const Run& run, Bindings& bindings, std::vector<Tensor>& held);
  Tensor uploaded(const Tensor& constant);
  Instance& instance_for(std::size_t index, const Run& run, const Bindings& bindings);
  void test_checks(const plan::Stage& stage, const Run& run, const Bindings& bindings) const;
  void read_sizes(const plan::Stage& stage, Bindings& bindings);
  void trim_outputs(const plan::Stage& stage, const Run& run, const Bindings& bindings);

  static void set_source(Slot& slot, void* address, bool on_host, std::size_t bytes);
  void* own_memory(Slot& slot, std::size_t bytes, bool on_host);
  void* bring(Slot& slot, bool on_host);
  void* make_room(std::size_t index, const Ints& shape, bool is_bound, bool on_host, const Run& run,
                  SharedBlock& block);
  SharedBlock block_for_outputs(const plan::Stage& stage, const Instance& instance, const Run& run) const;
  const Tensor& prepare_output(Slot& slot, DType type, const Ints& shape, const Run& run) const;

  const plan::Plan& plan_;
  Workplace& workplace_;
  std::vector<InstanceCache> instances_;
  std::vector<Slot> slots_;
  std::vector<void*> addresses_;  // Of the slots, for the stage that is running.
  Ints key_;
  Ints sizes_;
  std::map<const plan::Plan*, Inner> inner_;
  std::map<const Tensor*, plan::Memory> uploaded_;  // The constants that plugins read on the device.
};

}  // namespace ingot::runtime
