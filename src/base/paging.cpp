#include "base/paging.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>

namespace ingot {
namespace {

constexpr std::size_t kLeastBytes = std::size_t{1} << 20;
constexpr std::size_t kLeastSpentBytes = std::size_t{1} << 16;

struct Mapping {
  std::size_t size = 0;
  bool is_own = false;  ///< Of a file that nobody else can reach.
};

/// Dropping the pages of any other memory would lose its contents.
struct Mappings {
  std::mutex mutex;
  std::map<std::uintptr_t, Mapping> by_start;
  std::size_t total = 0;
};

Mappings& mappings() {
  static auto* const instance = new Mappings;  // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)
  return *instance;
}

// A forked child may find the mutex held by a thread that it does not have, so it keeps no records.
bool keeps_records() {
  static const pid_t first = getpid();
  return getpid() == first;
}

struct Place {
  bool is_own = false;
  std::size_t total_mapped = 0;  ///< 0 if the bytes are not mapped.
};

Place place_of(const void* start, std::size_t size) {
  const auto first = reinterpret_cast<std::uintptr_t>(start);
  const std::lock_guard lock(mappings().mutex);
  const auto after = mappings().by_start.upper_bound(first);
  if (after == mappings().by_start.begin()) return {};
  const auto& [address, mapping] = *std::prev(after);
  return first + size <= address + mapping.size ? Place{mapping.is_own, mappings().total} : Place{};
}

Bytes recorded_mapping(int descriptor, std::size_t size, bool is_own) {
  void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (address == MAP_FAILED) return {};
  if (keeps_records()) {
    const std::lock_guard lock(mappings().mutex);
    mappings().by_start[reinterpret_cast<std::uintptr_t>(address)] = {size, is_own};
    mappings().total += size;
  }
  const auto unmap = [size](void* start) {
    if (keeps_records()) {
      const std::lock_guard lock(mappings().mutex);
      mappings().by_start.erase(reinterpret_cast<std::uintptr_t>(start));
      mappings().total -= size;
    }
    munmap(start, size);
  };
  return {{static_cast<const std::byte*>(address), size}, std::shared_ptr<void>(address, unmap)};
}

}  // namespace

Bytes map_descriptor(int descriptor, std::size_t size) { return recorded_mapping(descriptor, size, false); }

void release_spent_pages(const void* start, std::size_t size) {
  if (size < kLeastSpentBytes || !keeps_records() || place_of(start, size).total_mapped == 0) return;
  const auto first = reinterpret_cast<std::uintptr_t>(start);
  const std::size_t before = first % static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  madvise(reinterpret_cast<void*>(first - before), size + before, MADV_DONTNEED);
}

void release_pages(const void* start, std::size_t size) {
  if (size >= kLeastBytes && keeps_records() && place_of(start, size).total_mapped >= kHeavyModelBytes)
    release_spent_pages(start, size);
}

// /tmp is often memory itself.
Tensor moved_to_disk(const Tensor& tensor) {
  if (tensor.bytes() < kLeastBytes || tensor.type() == DType::string) return tensor;
  // Writing past the limit would raise a signal that ends the process.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) != 0 || tensor.bytes() > limit.rlim_cur) return tensor;
  const char* folder = std::getenv("TMPDIR");  // NOLINT(concurrency-mt-unsafe)
  const int descriptor = open(folder != nullptr ? folder : "/var/tmp", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
  if (descriptor < 0) return tensor;
  std::size_t done = 0;
  while (done < tensor.bytes()) {
    const ssize_t written = write(descriptor, tensor.data<char>() + done, tensor.bytes() - done);
    if (written <= 0) break;
    done += written;
  }
  const Bytes mapped = done == tensor.bytes() ? recorded_mapping(descriptor, done, true) : Bytes{};
  close(descriptor);
  if (!mapped.owner) return tensor;
  return {tensor.type(), tensor.shape(), const_cast<std::byte*>(mapped.data.data()), {}, mapped.owner};
}

Tensor detached(const Tensor& tensor, bool prefers_disk) {
  const Place place = keeps_records() ? place_of(tensor.data(), tensor.bytes()) : Place{.total_mapped = 1};
  if (place.is_own || tensor.bytes() == 0) return tensor;
  if (place.total_mapped == 0) return prefers_disk ? moved_to_disk(tensor) : tensor;
  Tensor copy = prefers_disk || place.total_mapped >= kHeavyModelBytes ? moved_to_disk(tensor) : tensor;
  if (copy.data() == tensor.data()) {
    copy = Tensor(tensor.type(), tensor.shape());
    std::memcpy(copy.data(), tensor.data(), tensor.bytes());
  }
  release_spent_pages(tensor.data(), tensor.bytes());
  return copy;
}

}  // namespace ingot
