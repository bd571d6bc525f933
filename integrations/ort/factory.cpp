// The devices that Ingot offers to ONNX Runtime, and the making of a provider for one of them.
#include <algorithm>

#include "ort/entry.h"
#include "ort/provider.h"
#include "plan/backends.h"

namespace ingot::ort {
namespace {

constexpr const char* kDeviceKey = "device";

/// A factory may list only eight devices, so the GPUs have one and the host another.
class Factory : public OrtEpFactory {
 public:
  explicit Factory(const std::vector<plan::Finding>& gpus) : OrtEpFactory{}, transfer_(memories_) {
    for (int gpu = 0; gpu < std::ssize(gpus); ++gpu) {
      if (gpus[gpu].found) add_gpu(gpu, gpus[gpu].detail);
    }
    ort_version_supported = kApiVersion;
    GetName = [](const OrtEpFactory* /*self*/) noexcept { return kProviderName; };
    GetVendor = [](const OrtEpFactory* /*self*/) noexcept { return "Ingot"; };
    GetVendorId = [](const OrtEpFactory* /*self*/) noexcept { return std::uint32_t{0}; };
    GetVersion = [](const OrtEpFactory* self) noexcept { return static_cast<const Factory*>(self)->version_.c_str(); };
    IsStreamAware = [](const OrtEpFactory* /*self*/) noexcept { return false; };
    GetSupportedDevices = [](OrtEpFactory* self, const OrtHardwareDevice* const* found, std::size_t found_count,
                             OrtEpDevice** devices, std::size_t room, std::size_t* count) noexcept {
      return guarded([&] { static_cast<Factory*>(self)->list_devices({found, found_count}, {devices, room}, *count); });
    };
    CreateEp = [](OrtEpFactory* self, const OrtHardwareDevice* const* devices,
                  const OrtKeyValuePairs* const* /*metadata*/, std::size_t count, const OrtSessionOptions* session,
                  const OrtLogger* logger, OrtEp** provider) noexcept {
      return guarded(
          [&] { *provider = static_cast<Factory*>(self)->make_provider({devices, count}, session, logger); });
    };
    ReleaseEp = [](OrtEpFactory* /*self*/, OrtEp* provider) noexcept { delete static_cast<Provider*>(provider); };
    CreateAllocator = [](OrtEpFactory* self, const OrtMemoryInfo* info, const OrtKeyValuePairs* /*options*/,
                         OrtAllocator** allocator) noexcept {
      return guarded([&] { *allocator = static_cast<Factory*>(self)->allocator_for(info); });
    };
    ReleaseAllocator = [](OrtEpFactory* /*self*/, OrtAllocator* /*allocator*/) noexcept {};
    // The documentation calls this optional, but registration calls it without looking.
    CreateDataTransfer = [](OrtEpFactory* self, OrtDataTransferImpl** transfer) noexcept -> OrtStatus* {
      auto* factory = static_cast<Factory*>(self);
      *transfer = factory->has_gpus() ? &factory->transfer_ : nullptr;
      return nullptr;
    };
  }

  bool has_gpus() const { return !gpus_.empty(); }

 private:
  using Devices = std::span<const OrtHardwareDevice* const>;

  // ONNX Runtime may not find a GPU, and does not know CUDA's number for one that it finds.
  void add_gpu(int gpu, const std::string& description) {
    gpus_[gpu] = get<OrtHardwareDevice*>(provider_api().CreateHardwareDevice, OrtHardwareDeviceType_GPU, kNvidia, gpu,
                                         "NVIDIA", pairs_of({{"Description", description}}).get());
    memories_[gpu] = std::make_unique<GpuMemory>(gpu);
  }

  void list_devices(Devices found, std::span<OrtEpDevice*> devices, std::size_t& count) {
    count = 0;
    const auto add = [&](const OrtHardwareDevice* hardware, const std::string& name) {
      return devices[count++] = get<OrtEpDevice*>(provider_api().CreateEpDevice, this, hardware,
                                                  pairs_of({{kDeviceKey, name}}).get(), nullptr);
    };
    for (const auto& [gpu, hardware] : gpus_) {
      if (count == devices.size()) break;
      check(provider_api().EpDevice_AddAllocatorInfo(add(hardware, fmt::format("cuda:{}", gpu)),
                                                     memories_.at(gpu)->info()));
    }
    const auto host = std::ranges::find(found, OrtHardwareDeviceType_CPU, api().HardwareDevice_Type);
    if (!has_gpus() && host != found.end() && !devices.empty()) add(*host, "cpu");
  }

  Provider* make_provider(Devices devices, const OrtSessionOptions* session, const OrtLogger* logger) const {
    if (devices.size() != 1) fail(ErrorCode::invalid_argument, "a session takes one device, not {}", devices.size());
    if (!has_gpus()) return new Provider(session, logger, -1, nullptr);
    const auto gpu = static_cast<int>(api().HardwareDevice_DeviceId(devices[0]));
    return new Provider(session, logger, gpu, memories_.at(gpu).get());
  }

  OrtAllocator* allocator_for(const OrtMemoryInfo* info) const {
    if (info == nullptr || !has_gpus()) return nullptr;
    const OrtMemoryDevice* device = provider_api().MemoryInfo_GetMemoryDevice(info);
    return memories_.at(static_cast<int>(provider_api().MemoryDevice_GetDeviceId(device))).get();
  }

  std::string version_ = version();
  std::map<int, const OrtHardwareDevice*> gpus_;
  GpuMemories memories_;
  GpuTransfer transfer_;
};

/// The GPUs come first, since who asks for a provider by its name gets its first device.
const std::vector<Factory*>& factories() {
  // They are never destroyed: ONNX Runtime may use them while the process exits.
  static const auto* const all = [] {
    auto made = std::make_unique<std::vector<Factory*>>();
    if (auto gpus = std::make_unique<Factory>(plan::list_gpus()); gpus->has_gpus()) made->push_back(gpus.release());
    made->push_back(new Factory({}));
    return made.release();
  }();
  return *all;
}

}  // namespace
}  // namespace ingot::ort

OrtStatus* ingot_ort_factories(const OrtApiBase* base, OrtEpFactory** factories, std::size_t room,
                               std::size_t* count) noexcept {
  *count = 0;
  if (OrtStatus* failure = ingot::ort::connect(*base)) return failure;
  return ingot::ort::guarded([&] {
    for (OrtEpFactory* factory : ingot::ort::factories()) {
      if (*count < room) factories[(*count)++] = factory;
    }
  });
}
