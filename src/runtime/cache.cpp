#include "runtime/cache.h"

#include <atomic>
#include <mutex>
#include <utility>

#include "base/error.h"
#include "runtime/cache_folder.h"

namespace ingot::runtime {
namespace {

class Cache final : public plan::Store {
 public:
  Cache(StoredEntries known, Log log) : known_(std::move(known)), log_(std::move(log)) {
    if (const std::string path = cache_folder(); !path.empty()) folder_.emplace(path, cache_limit());
  }

  std::optional<std::string> get(const std::string& key) override {
    if (std::optional<std::string> value = recall(key)) return value;
    if (const auto found = known_.find(key); found != known_.end()) return found->second;
    std::optional<std::string> value = folder_ ? folder_->read(key) : std::nullopt;
    if (!value) return std::nullopt;
    // Saving the engine asks again, and must get what was used even if the folder has changed since.
    const std::scoped_lock lock(mutex_);
    return given_.try_emplace(key, std::move(*value)).first->second;
  }

  void put(const std::string& key, const std::string& value) override {
    {
      const std::scoped_lock lock(mutex_);
      given_[key] = value;
    }
    if (!folder_) {
      warn("none of INGOT_CACHE_DIR, XDG_CACHE_HOME and HOME is set");
      return;
    }
    try {
      folder_->write(key, value);
    } catch (const Error& error) {
      warn(error.what());
    }
  }

 private:
  std::optional<std::string> recall(const std::string& key) {
    const std::scoped_lock lock(mutex_);
    const auto found = given_.find(key);
    return found != given_.end() ? std::optional(found->second) : std::nullopt;
  }

  void warn(std::string_view cause) {
    if (has_warned_.exchange(true)) return;
    log_.warning(fmt::format(
        "kernels and tuning results are not being cached, so the next build will be as slow as this one ({}); set "
        "INGOT_CACHE_DIR to a folder that can be written",
        cause));
  }

  const StoredEntries known_;
  Log log_;
  std::optional<CacheFolder> folder_;
  std::mutex mutex_;
  StoredEntries given_;
  std::atomic<bool> has_warned_ = false;
};

class StrictStore final : public plan::Store {
 public:
  explicit StrictStore(StoredEntries known) : known_(std::move(known)) {}

  std::optional<std::string> get(const std::string& key) override {
    const auto found = known_.find(key);
    if (found == known_.end()) refuse();
    return found->second;
  }

  void put(const std::string& /*key*/, const std::string& /*value*/) override { refuse(); }

 private:
  [[noreturn]] static void refuse() {
    fail(ErrorCode::device,
         "the engine's kernels and choices do not suit this release of Ingot or its libraries, and --strict forbids "
         "making new ones; build the engine again here");
  }

  const StoredEntries known_;
};

}  // namespace

std::shared_ptr<plan::Store> open_strict_store(StoredEntries known) {
  return std::make_shared<StrictStore>(std::move(known));
}

std::shared_ptr<plan::Store> open_store(StoredEntries known, Log log) {
  return std::make_shared<Cache>(std::move(known), std::move(log));
}

}  // namespace ingot::runtime
