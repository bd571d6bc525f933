#pragma once

#include "ort/engines.h"
#include "ort/gpu_memory.h"

namespace ingot::ort {

/// Runs an engine for a fused node. Any number of threads may call it, each on a context of the engine's pool.
class Kernel : public OrtNodeComputeInfo {
 public:
  /// `inputs` and `outputs` are the graph's names for the engine's. `memory` is null on the host.
  Kernel(EnginePointer engine, const OrtNode* fused, const std::vector<std::string>& inputs,
         const std::vector<std::string>& outputs, GpuMemory* memory, bool is_from_context);

 private:
  void compute(OrtKernelContext* call) const;
  void run(OrtKernelContext* call, const std::vector<Tensor>& inputs) const;
  Tensor output(OrtKernelContext* call, std::size_t index, DType type, const Ints& shape) const;

  EnginePointer engine_;
  GpuMemory* memory_;
  bool is_from_context_;
  /// Their places among the fused node's, which has no place for an output that nothing reads.
  std::vector<std::size_t> inputs_;
  std::vector<std::optional<std::size_t>> outputs_;
};

}  // namespace ingot::ort
