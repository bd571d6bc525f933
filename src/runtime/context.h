#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "runtime/engine.h"

namespace ingot::runtime {

struct LaunchTime {
  const plan::Step* step = nullptr;
  double microseconds = 0;
};

/// Gives the memory for an output once its shape is known.
using PlaceOutput = std::function<Tensor(std::size_t output, DType, const Ints& shape)>;

/// See `ingot::Context`. Here tensors are in the order of the graph's inputs and outputs, without the states.
class Context {
 public:
  explicit Context(const Engine& engine);
  ~Context();

  std::vector<Tensor> run(const std::vector<Tensor>& inputs) { return run(inputs, stream()); }
  std::vector<Tensor> run(const std::vector<Tensor>& inputs, void* stream);
  void enqueue(const std::vector<Tensor>& inputs, std::vector<Tensor> outputs, void* stream);
  void enqueue(const std::vector<Tensor>& inputs, void* stream, const PlaceOutput& place);
  void wait();
  void warmup();
  void reset() noexcept;
  void* stream() const;
  /// Waits for any work that is still queued, and says whether it ended well, so that the context can be used again.
  bool settle() noexcept;

  /// A copy of a host tensor on the engine's device.
  Tensor upload(const Tensor& tensor);
  Tensor download(const Tensor& tensor);
  /// The microseconds that the device spends on what `work` enqueues on `stream()`.
  double time(const std::function<void()>& work);
  /// Runs once, timing each launch by itself. The state stays as it is.
  std::vector<LaunchTime> profile(const std::vector<Tensor>& inputs);

 private:
  class State;
  std::unique_ptr<State> state_;
};

/// Puts named tensors in the order of `expected`. The error for a missing or unknown name lists the right ones.
/// `kind` is "input" or "output".
std::vector<Tensor> in_order(const Tensors& tensors, const std::vector<TensorInfo>& expected, const char* kind);

}  // namespace ingot::runtime
