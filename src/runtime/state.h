#pragma once

#include <optional>
#include <vector>

#include "runtime/executor.h"

namespace ingot::runtime {

/// One context's states, on the engine's device. A step is `begin`, a run that asks `room` for its outputs, and
/// `commit`; without the last, the states stay as they were.
class StateStore {
 public:
  explicit StateStore(const Workplace& workplace);

  /// Adds the states to a run's inputs, and their sizes to the `bindings` of those.
  void begin(std::vector<Tensor>& inputs, Bindings& bindings);
  /// The place for the graph's output of that index, if it is a state.
  std::optional<Tensor> room(std::size_t output, DType type, const Ints& shape);
  /// Takes the states off the end of the run's outputs.
  void commit(std::vector<Tensor>& outputs);

  void reset() { has_begun_ = false; }
  /// Whether no step has been taken, and no state starts empty.
  bool is_at_fixed_start() const;
  /// Makes room in each cache for the largest size of its range.
  void reserve_largest();
  /// Frees the buffers that caches have moved out of. The queue must be idle.
  void drop_outgrown();

 private:
  struct Held {
    const passes::State* state;
    ir::Value input;
    ir::Value output;
    Tensor value;
    Buffer current;  ///< Holds `value`.
    Buffer spare;    ///< Takes the next value, unless that can grow in place.
  };

  void start(Held& held, const Bindings& bindings);
  void* reserve(Buffer& buffer, std::size_t bytes) const;
  std::size_t roomy_bytes(const Held& held, const Ints& shape) const;

  const Workplace& workplace_;
  std::vector<Held> held_;
  std::size_t first_output_;
  bool has_begun_ = false;
};

}  // namespace ingot::runtime
