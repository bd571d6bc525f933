// GPU memory for ONNX Runtime, whose stock package has none of its own: for bound inputs and outputs, and for what
// passes between subgraphs.
#pragma once

#include <mutex>

#include "ort/api.h"
#include "plan/backend.h"

namespace ingot::ort {

inline constexpr std::uint32_t kNvidia = 0x10DE;

/// Works on CUDA's default stream, and every call has ended there when it returns. It opens the GPU at first use.
class GpuMemory : public OrtAllocator {
 public:
  explicit GpuMemory(int gpu);

  const OrtMemoryInfo* info() const { return info_.get(); }

  /// Between any two of the host and this GPU.
  void copy(void* target, const void* source, std::size_t bytes);
  /// Waits for what the caller has queued on the default stream, such as the making of a bound input.
  void wait();

 private:
  void* allocate(std::size_t bytes);
  void release(void* address);
  plan::Queue& queue();
  void drain();

  int gpu_;
  Owned<OrtMemoryInfo> info_;
  std::mutex mutex_;
  std::shared_ptr<plan::Backend> backend_;
  std::unique_ptr<plan::Queue> queue_;
  std::map<void*, plan::Memory> allocated_;
};

/// By the GPU's number.
using GpuMemories = std::map<int, std::unique_ptr<GpuMemory>>;

class GpuTransfer : public OrtDataTransferImpl {
 public:
  explicit GpuTransfer(const GpuMemories& memories);

 private:
  /// Null if it is not the memory of one of the GPUs.
  GpuMemory* memory_of(const OrtMemoryDevice* device) const;
  /// Null if none can do it.
  GpuMemory* copier(const OrtMemoryDevice* source, const OrtMemoryDevice* target) const;
  void copy(const OrtValue* source, OrtValue* target) const;

  const GpuMemories& memories_;
};

}  // namespace ingot::ort
