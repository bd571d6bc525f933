#include "plan/weights.h"

#include <cstdint>
#include <map>
#include <mutex>

#include "base/paging.h"
#include "base/parallel.h"

namespace ingot::plan {

std::vector<Memory> load_weights(const std::vector<WeightUse>& uses, Backend& backend, std::size_t& total_bytes) {
  std::vector<Memory> loaded(uses.size());
  if (uses.empty() || !backend.device().is_present) {
    for (const WeightUse& use : uses) total_bytes += use.value.bytes();
    return loaded;
  }
  const std::unique_ptr<Queue> queue = backend.make_queue();
  std::mutex mutex;
  std::map<std::pair<const void*, std::size_t>, Memory> unpacked;

  parallel_for(uses.size(), [&](std::size_t index) {
    const WeightUse& use = uses[index];
    const Tensor packed = use.kernel->tactic->pack(use.operand, use.value);
    const std::lock_guard lock(mutex);
    Memory& memory = packed.data() == use.value.data() ? unpacked[{packed.data(), packed.bytes()}] : loaded[index];
    if (!memory) {
      const bool is_aligned = reinterpret_cast<std::uintptr_t>(packed.data()) % kBufferAlignment == 0;
      if (backend.device().location.on_host() && is_aligned) {
        memory = Memory(std::make_shared<Tensor>(packed), packed.data());
      } else {
        memory = backend.allocate(packed.bytes());
        queue->copy(memory.get(), packed.data(), packed.bytes());
      }
      total_bytes += packed.bytes();
    }
    loaded[index] = memory;
    release_spent_pages(use.value.data(), use.value.bytes());
  });
  queue->wait();
  return loaded;
}

}  // namespace ingot::plan
