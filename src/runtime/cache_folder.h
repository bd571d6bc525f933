#pragma once

#include <cstddef>
#include <mutex>
#include <optional>
#include <string>

namespace ingot::runtime {

/// $INGOT_CACHE_DIR, else $XDG_CACHE_HOME/ingot, else $HOME/.cache/ingot; empty if none is set.
std::string cache_folder();
/// In bytes, from $INGOT_CACHE_LIMIT.
std::size_t cache_limit();

/// One file for each key: a line with a checksum, then the value. Files appear whole or not at all, and any two
/// writers of one key write values that are as good as each other, so processes need no lock.
class CacheFolder {
 public:
  struct Usage {
    std::size_t entries = 0;
    std::size_t bytes = 0;
  };

  CacheFolder(const std::string& path, std::size_t limit);

  std::optional<std::string> read(const std::string& key) const;
  /// Makes room first.
  void write(const std::string& key, const std::string& value);
  Usage usage() const;
  /// Removes the entries that were used least recently, until they take no more than this.
  void trim(std::size_t bytes) const;

 private:
  std::string path_of(const std::string& key) const;

  std::string entries_;
  std::size_t limit_;
  std::mutex mutex_;
  std::size_t room_ = 0;  // What is left of the room that was made last.
};

}  // namespace ingot::runtime
