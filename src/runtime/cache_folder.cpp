#include "runtime/cache_folder.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <system_error>
#include <vector>

#include "base/error.h"
#include "base/files.h"
#include "base/hash.h"
#include "base/tensors.h"

namespace ingot::runtime {
namespace {

constexpr std::size_t kDefaultLimit = 2'000'000'000;
// A process looks at the whole folder once for each such part of the limit that it writes.
constexpr std::size_t kParts = 16;
constexpr std::time_t kAbandonedSeconds = 3600;

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

/// Only their owner may enter the folders that this makes, since entries hold code that will be run.
void make_folders(const std::string& path) {
  for (std::size_t end = 0; end != std::string::npos;) {
    end = path.find('/', end + 1);
    const std::string folder = path.substr(0, end);
    if (access(folder.c_str(), F_OK) == 0 || mkdir(folder.c_str(), S_IRWXU) == 0 || errno == EEXIST) continue;
    fail(ErrorCode::device, "cannot create {}: {}", folder, std::generic_category().message(errno));
  }
}

// It covers the key too, so that one entry cannot pass for another.
std::string first_line(const std::string& key, std::string_view value) {
  return digest(digest(key) + digest(value)) + '\n';
}

struct File {
  std::pair<std::time_t, long> used;
  std::string path;
  std::size_t bytes = 0;
};

/// Without those that are still being written. Other processes may remove any of them meanwhile.
std::vector<File> files_in(const std::string& folder) {
  std::vector<File> files;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    struct stat status{};
    if (lstat(entry->path().c_str(), &status) != 0 || !S_ISREG(status.st_mode)) continue;
    if (entry->path().extension() == ".tmp" && std::time(nullptr) - status.st_mtime < kAbandonedSeconds) continue;
    files.push_back(
        {{status.st_mtim.tv_sec, status.st_mtim.tv_nsec}, entry->path(), static_cast<std::size_t>(status.st_size)});
  }
  return files;
}

}  // namespace

std::string cache_folder() {
  if (std::string chosen = environment("INGOT_CACHE_DIR"); !chosen.empty()) return chosen;
  // The XDG specification says to ignore a relative path.
  if (const std::string shared = environment("XDG_CACHE_HOME"); shared.starts_with('/')) return shared + "/ingot";
  const std::string home = environment("HOME");
  return home.empty() ? "" : home + "/.cache/ingot";
}

std::size_t cache_limit() {
  const std::string text = environment("INGOT_CACHE_LIMIT");
  return text.empty() ? kDefaultLimit : parse_bytes("INGOT_CACHE_LIMIT", text);
}

CacheFolder::CacheFolder(const std::string& path, std::size_t limit) : entries_(path + "/entries-1"), limit_(limit) {}

std::optional<std::string> CacheFolder::read(const std::string& key) const {
  try {
    const Bytes file = map_file(path_of(key));
    const std::size_t start = file.text().find('\n') + 1;
    const std::string_view value = file.text().substr(start);
    if (file.text().substr(0, start) != first_line(key, value)) return std::nullopt;
    utimensat(AT_FDCWD, path_of(key).c_str(), nullptr, 0);
    return std::string(value);
  } catch (const Error&) {
    return std::nullopt;
  }
}

void CacheFolder::write(const std::string& key, const std::string& value) {
  const std::string line = first_line(key, value);
  const std::size_t bytes = line.size() + value.size();
  if (bytes > limit_) return;
  const std::scoped_lock lock(mutex_);
  if (bytes > room_) {
    room_ = std::max(bytes, limit_ / kParts);
    trim(limit_ - room_);
  }
  room_ -= bytes;
  make_folders(entries_);
  FileWriter writer(path_of(key));
  writer.write(line);
  writer.write(value);
  writer.commit();
}

CacheFolder::Usage CacheFolder::usage() const {
  Usage usage;
  for (const File& file : files_in(entries_)) usage = {usage.entries + 1, usage.bytes + file.bytes};
  return usage;
}

void CacheFolder::trim(std::size_t bytes) const {
  std::vector<File> files = files_in(entries_);
  std::ranges::sort(files, std::greater(), &File::used);
  std::size_t total = 0;
  for (const File& file : files) {
    total += file.bytes;
    if (total <= bytes && file.bytes > 0) continue;
    if (unlink(file.path.c_str()) == 0 || errno == ENOENT) continue;
    fail(ErrorCode::device, "cannot remove {}: {}", file.path, std::generic_category().message(errno));
  }
}

std::string CacheFolder::path_of(const std::string& key) const { return entries_ + '/' + digest(key); }

}  // namespace ingot::runtime
