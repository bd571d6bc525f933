#include "backends/cuda/driver/launch.h"

#include <algorithm>

#include "base/error.h"

namespace ingot::cuda {
namespace {

class Arguments {
 public:
  Arguments(const KernelLaunch::Kernel& kernel, const plan::Call& call, ErrorWord* error) {
    fields_.reserve(call.operands.size() + call.results.size() + 3 + kernel.numbers.size());
    for (const void* operand : call.operands) fields_.push_back(device_address(operand));
    for (const void* result : call.results) fields_.push_back(device_address(result));
    fields_.push_back(device_address(static_cast<const void*>(error)));
    fields_.push_back(device_address(call.label));
    fields_.push_back(device_address(call.workspace));
    fields_.insert(fields_.end(), kernel.numbers.begin(), kernel.numbers.end());
    for (const TensorView& view : kernel.views) maps_.push_back(encode(view, call));
    addresses_ = {fields_.data(), maps_.data()};
  }

  void** addresses() { return addresses_.data(); }

 private:
  std::vector<std::uint64_t> fields_;
  std::vector<CUtensorMap> maps_;
  std::array<void*, 2> addresses_{};
};

}  // namespace

std::vector<CUgraphNode> Capture::ends() const {
  CUstreamCaptureStatus status{};
  const CUgraphNode* first = nullptr;
  const CUgraphEdgeData* edges = nullptr;
  std::size_t count = 0;
  check(driver().cuStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &first, &edges, &count), "record a graph");
  return {first, first + count};
}

void Capture::follow(std::vector<CUgraphNode> ends) const {
  check(driver().cuStreamUpdateCaptureDependencies(stream, ends.data(), nullptr, ends.size(),
                                                   CU_STREAM_SET_CAPTURE_DEPENDENCIES),
        "record a branch of a graph");
}

void KernelLaunch::issue(const plan::Call& call, Capture& capture) const {
  CUlaunchAttribute early{};
  early.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
  early.value.programmaticStreamSerializationAllowed = 1;
  for (const Kernel& kernel : kernels_) {
    const CUlaunchConfig config{.gridDimX = kernel.blocks,
                                .gridDimY = 1,
                                .gridDimZ = 1,
                                .blockDimX = kernel.threads,
                                .blockDimY = 1,
                                .blockDimZ = 1,
                                .sharedMemBytes = kernel.shared_bytes,
                                .hStream = capture.stream,
                                .attrs = &early,
                                .numAttrs = kernel.starts_early ? 1U : 0U};
    Arguments arguments(kernel, call, capture.error);
    check(driver().cuLaunchKernelEx(&config, kernel.function, arguments.addresses(), nullptr), "launch a kernel");
    const std::vector<CUgraphNode> ends = capture.ends();
    ensure(ends.size() == 1, "a kernel did not become one node of its graph");
    capture.nodes.push_back({ends[0], kernel.function});
  }
}

bool KernelLaunch::update(CUgraphExec graph, std::span<const Node> nodes, const plan::Call& call,
                          ErrorWord* error) const {
  const auto matches = [](const Kernel& kernel, const Node& node) { return kernel.function == node.function; };
  if (nodes.empty() || !std::equal(kernels_.begin(), kernels_.end(), nodes.begin(), nodes.end(), matches)) return false;
  auto node = nodes.begin();
  for (const Kernel& kernel : kernels_) {
    Arguments arguments(kernel, call, error);
    const CUDA_KERNEL_NODE_PARAMS parameters{.func = kernel.function,
                                             .gridDimX = kernel.blocks,
                                             .gridDimY = 1,
                                             .gridDimZ = 1,
                                             .blockDimX = kernel.threads,
                                             .blockDimY = 1,
                                             .blockDimZ = 1,
                                             .sharedMemBytes = kernel.shared_bytes,
                                             .kernelParams = arguments.addresses()};
    check(driver().cuGraphExecKernelNodeSetParams(graph, node++->handle, &parameters), "give a graph new arguments");
  }
  return true;
}

}  // namespace ingot::cuda
