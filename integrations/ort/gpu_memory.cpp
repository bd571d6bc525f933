#include "ort/gpu_memory.h"

#include "plan/backends.h"
#include "runtime/cache.h"

namespace ingot::ort {
namespace {

// The name and the alignment are those of ONNX Runtime's own CUDA memory, by which its users ask for an allocator.
Owned<OrtMemoryInfo> info_for(int gpu) {
  return {get<OrtMemoryInfo*>(api().CreateMemoryInfo_V2, "Cuda", OrtMemoryInfoDeviceType_GPU, kNvidia, gpu,
                              OrtDeviceMemoryType_DEFAULT, 0, OrtDeviceAllocator),
          api().ReleaseMemoryInfo};
}

bool is_on_host(const OrtMemoryDevice* device) {
  return provider_api().MemoryDevice_GetDeviceType(device) == OrtMemoryInfoDeviceType_CPU ||
         provider_api().MemoryDevice_GetMemoryType(device) == OrtDeviceMemoryType_HOST_ACCESSIBLE;
}

}  // namespace

GpuMemory::GpuMemory(int gpu) : OrtAllocator{}, gpu_(gpu), info_(info_for(gpu)) {
  version = kApiVersion;
  // There is no status to return. ONNX Runtime's own allocators throw too, and it would write through a null pointer.
  Alloc = [](OrtAllocator* self, std::size_t bytes) { return static_cast<GpuMemory*>(self)->allocate(bytes); };
  Reserve = Alloc;
  Free = [](OrtAllocator* self, void* address) { static_cast<GpuMemory*>(self)->release(address); };
  Info = [](const OrtAllocator* self) { return static_cast<const GpuMemory*>(self)->info(); };
}

plan::Queue& GpuMemory::queue() {
  if (!queue_) {
    backend_ = plan::open_cuda(gpu_, {.store = runtime::open_strict_store({})});
    std::unique_ptr<plan::Queue> made = backend_->make_queue();
    made->use_stream(nullptr);
    queue_ = std::move(made);
  }
  return *queue_;
}

void* GpuMemory::allocate(std::size_t bytes) {
  const std::scoped_lock lock(mutex_);
  const plan::Memory memory = queue().allocate_for_caller(bytes);
  drain();
  return allocated_.emplace(memory.get(), memory).first->first;
}

void GpuMemory::release(void* address) {
  const std::scoped_lock lock(mutex_);
  allocated_.erase(address);
}

void GpuMemory::copy(void* target, const void* source, std::size_t bytes) {
  if (bytes == 0) return;
  const std::scoped_lock lock(mutex_);
  queue().copy(target, source, bytes);
  queue().wait();
}

void GpuMemory::wait() {
  const std::scoped_lock lock(mutex_);
  drain();
}

// A queue waits only for what it has queued itself, and counts whatever came before a loan of its stream as that.
void GpuMemory::drain() {
  queue().lend_stream([](void* /*stream*/) {});
  queue().wait();
}

GpuTransfer::GpuTransfer(const GpuMemories& memories) : OrtDataTransferImpl{}, memories_(memories) {
  ort_version_supported = kApiVersion;
  Release = [](OrtDataTransferImpl* /*self*/) noexcept {};
  CanCopy = [](const OrtDataTransferImpl* self, const OrtMemoryDevice* source, const OrtMemoryDevice* target) noexcept {
    return static_cast<const GpuTransfer*>(self)->copier(source, target) != nullptr;
  };
  CopyTensors = [](OrtDataTransferImpl* self, const OrtValue** sources, OrtValue** targets, OrtSyncStream** /*streams*/,
                   std::size_t count) noexcept {
    return guarded([&] {
      for (std::size_t i = 0; i < count; ++i) static_cast<GpuTransfer*>(self)->copy(sources[i], targets[i]);
    });
  };
}

GpuMemory* GpuTransfer::memory_of(const OrtMemoryDevice* device) const {
  if (is_on_host(device) || provider_api().MemoryDevice_GetDeviceType(device) != OrtMemoryInfoDeviceType_GPU ||
      provider_api().MemoryDevice_GetVendorId(device) != kNvidia) {
    return nullptr;
  }
  const auto found = memories_.find(static_cast<int>(provider_api().MemoryDevice_GetDeviceId(device)));
  return found != memories_.end() ? found->second.get() : nullptr;
}

GpuMemory* GpuTransfer::copier(const OrtMemoryDevice* source, const OrtMemoryDevice* target) const {
  if (is_on_host(source)) return memory_of(target);
  return is_on_host(target) || memory_of(target) == memory_of(source) ? memory_of(source) : nullptr;
}

void GpuTransfer::copy(const OrtValue* source, OrtValue* target) const {
  GpuMemory* memory =
      copier(provider_api().Value_GetMemoryDevice(source), provider_api().Value_GetMemoryDevice(target));
  const auto bytes = get<std::size_t>(api().GetTensorSizeInBytes, source);
  if (memory == nullptr || bytes != get<std::size_t>(api().GetTensorSizeInBytes, target)) {
    fail(ErrorCode::invalid_argument, "a copy must be between tensors of one size, on the host or on one GPU");
  }
  memory->copy(get<void*>(api().GetTensorMutableData, target), get<const void*>(api().GetTensorData, source), bytes);
}

}  // namespace ingot::ort
