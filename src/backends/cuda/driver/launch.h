#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "backends/cuda/driver/tensor_map.h"

namespace ingot::cuda {

/// Host memory that kernels can write. One that meets a bad index leaves its call's label there.
using ErrorWord = const std::string*;

struct Node {
  CUgraphNode handle = nullptr;
  CUfunction function = nullptr;
};

/// The graph that is being captured.
struct Capture {
  CUstream stream = nullptr;
  ErrorWord* error = nullptr;
  std::vector<Node> nodes;  ///< Those of Ingot's own kernels, in order.

  /// The nodes that the next one will follow.
  std::vector<CUgraphNode> ends() const;
  void follow(std::vector<CUgraphNode> ends) const;
};

class Launch : public plan::Launch {
 public:
  /// Called by one thread at a time, with the GPU current.
  virtual void issue(const plan::Call& call, Capture& capture) const = 0;
};

/// Ingot's own kernels, one after another. The one parameter of each is a struct of 8-byte fields: the operands, the
/// results, the error word's address, the label, the workspace, and then the kernel's `numbers`. A second
/// parameter holds the maps of its `views`, if it has any.
class KernelLaunch final : public Launch {
 public:
  struct Kernel {
    CUfunction function = nullptr;
    unsigned blocks = 1;
    unsigned threads = 1;
    unsigned shared_bytes = 0;
    bool starts_early = false;  ///< By programmatic dependent launch.
    Ints numbers;
    std::vector<TensorView> views;
  };

  KernelLaunch(std::vector<Kernel> kernels, std::size_t workspace_bytes)
      : kernels_(std::move(kernels)), workspace_bytes_(workspace_bytes) {}

  std::size_t workspace_bytes() const override { return workspace_bytes_; }
  void issue(const plan::Call& call, Capture& capture) const override;
  /// Gives its sizes and the call's addresses to nodes that `issue` made. False if they are not of its kernels.
  bool update(CUgraphExec graph, std::span<const Node> nodes, const plan::Call& call, ErrorWord* error) const;

 private:
  std::vector<Kernel> kernels_;
  std::size_t workspace_bytes_;
};

}  // namespace ingot::cuda
