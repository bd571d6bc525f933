#pragma once

#include <atomic>
#include <exception>

#include "ort/boundary.h"
#include "ort/kernel.h"

namespace ingot::ort {

/// Ingot's part in one session.
class Provider : public OrtEp {
 public:
  /// `gpu` is -1 and `memory` null for the host's device.
  Provider(const OrtSessionOptions* session, const OrtLogger* logger, int gpu, GpuMemory* memory);

 private:
  void claim(const OrtGraph* handle, OrtEpGraphSupportInfo* claims);
  void claim_subgraphs(const Graph& graph, OrtEpGraphSupportInfo* claims);
  void compile(const OrtGraph* handle, const OrtNode* fused, OrtNodeComputeInfo*& kernel, OrtNode*& context_node);

  Log log_;
  GpuMemory* memory_;
  Options options_;
  Overrides overrides_;
  /// ONNX Runtime goes on without a provider that fails before `compile`, so a failure waits until then.
  std::exception_ptr failure_;
  std::optional<Boundary> boundary_;  ///< Of the graph that was claimed from last.
  std::atomic<bool> is_idle_ = true;  ///< Whether it has neither compiled anything nor said so.
};

}  // namespace ingot::ort
