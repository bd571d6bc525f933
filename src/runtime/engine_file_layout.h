// The bytes of an engine file, apart from what they mean: a header, an index, then aligned blobs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"

namespace ingot::runtime {

using ByteSpan = std::span<const std::byte>;
using ByteSink = std::function<void(ByteSpan)>;

/// The newest that this release reads.
inline constexpr std::uint32_t kEngineFormat = 3;

/// Where a blob is, counted from the first.
struct BlobPlace {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  std::uint64_t checksum = 0;
};

std::vector<BlobPlace> place_blobs(std::span<const ByteSpan> blobs);

void write_sections(const ByteSink& write, std::uint32_t format, ByteSpan index, std::span<const ByteSpan> blobs);

/// The parts of a file, each handed out only after its checksum has been verified.
class Sections {
 public:
  explicit Sections(const Bytes& file);

  ByteSpan index() const { return index_; }
  /// `places` must account for the whole rest of the file.
  std::vector<ByteSpan> blobs(std::span<const BlobPlace> places) const;
  /// Keeps all the parts alive.
  const std::shared_ptr<const void>& owner() const { return file_.owner; }

 private:
  Bytes file_;
  ByteSpan index_;
};

[[noreturn]] void fail_as_damaged(std::string_view cause);

}  // namespace ingot::runtime
