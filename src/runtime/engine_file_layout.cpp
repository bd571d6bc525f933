#include "runtime/engine_file_layout.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "base/allocate.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/paging.h"
#include "base/parallel.h"
#include "runtime/engine_file.h"

namespace ingot::runtime {
namespace {

static_assert(std::endian::native == std::endian::little, "engine files are little-endian, and are used in place");

// The first byte is not text, and the last two show a transfer that changed line endings.
constexpr std::array<char, 8> kMagic{'\x89', 'I', 'N', 'G', 'O', 'T', '\r', '\n'};
constexpr std::uint64_t kAlignment = 64;
// Blobs are hashed in pieces so that threads can share one large weight.
constexpr std::size_t kPieceBytes = std::size_t{1} << 20;

/// Every format keeps the size of this, and the places of `magic`, `format` and `checksum`, so that any release can
/// tell a newer file from a damaged one.
struct Header {
  std::array<char, 8> magic = kMagic;
  std::uint32_t format = 0;
  std::uint32_t unused = 0;
  std::uint64_t file_size = 0;
  std::uint64_t index_size = 0;
  std::uint64_t index_checksum = 0;
  std::array<std::uint64_t, 2> reserved{};
  std::uint64_t checksum = 0;
};
static_assert(sizeof(Header) == 64);

ByteSpan bytes_of(const Header& header) { return std::as_bytes(std::span(&header, 1)); }
std::uint64_t checksum_of(const Header& header) {
  return hash_bytes(bytes_of(header).first(offsetof(Header, checksum)));
}
bool differ([[maybe_unused]] std::uint64_t checksum, [[maybe_unused]] std::uint64_t stored) {
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
  return false;
#else
  return checksum != stored;
#endif
}
std::uint64_t aligned(std::uint64_t offset) { return (offset + kAlignment - 1) / kAlignment * kAlignment; }

/// For each blob, the hash of its pieces' hashes.
std::vector<std::uint64_t> checksums_of(std::span<const ByteSpan> blobs) {
  std::vector<ByteSpan> pieces;
  std::vector<std::size_t> firsts{0};
  std::size_t total = 0;
  for (const ByteSpan blob : blobs) {
    for (std::size_t offset = 0; offset < blob.size(); offset += kPieceBytes) {
      pieces.push_back(blob.subspan(offset, std::min(kPieceBytes, blob.size() - offset)));
    }
    firsts.push_back(pieces.size());
    total += blob.size();
  }

  std::vector<std::uint64_t> hashes(pieces.size());
  const auto usual_piece = static_cast<std::int64_t>(total / std::max<std::size_t>(pieces.size(), 1));
  parallel_ranges(std::ssize(pieces), usual_piece, [&](std::int64_t first, std::int64_t end) {
    for (std::int64_t index = first; index < end; ++index) {
      hashes[index] = hash_bytes(pieces[index]);
      release_pages(pieces[index].data(), pieces[index].size());
    }
  });

  std::vector<std::uint64_t> checksums(blobs.size());
  for (std::size_t index = 0; index < blobs.size(); ++index) {
    const std::span own = std::span(hashes).subspan(firsts[index], firsts[index + 1] - firsts[index]);
    checksums[index] = hash_bytes(std::as_bytes(own));
  }
  return checksums;
}

[[noreturn]] void fail_as_truncated(std::size_t size, std::uint64_t expected) {
  fail(ErrorCode::invalid_model,
       "the engine file is truncated: it has {} bytes, where {} are needed; copy it again, or build it again from the "
       "model",
       size, expected);
}

Header read_header(const Bytes& file) {
  if (!is_engine_file(file)) {
    fail(ErrorCode::invalid_model, "this is not an Ingot engine; make one from an ONNX model with `ingot build`");
  }
  if (file.data.size() < sizeof(Header)) fail_as_truncated(file.data.size(), sizeof(Header));
  Header header;
  std::memcpy(&header, file.data.data(), sizeof header);
  if (differ(checksum_of(header), header.checksum)) {
    fail_as_damaged(fmt::format("its header, which says format version {}, fails its checksum", header.format));
  }
  if (header.format > kEngineFormat) {
    fail(ErrorCode::unsupported,
         "the engine file has format version {}, which is newer than the version {} that this release reads; upgrade "
         "Ingot, or build the engine again from the model",
         header.format, kEngineFormat);
  }
  if (file.data.size() < header.file_size) fail_as_truncated(file.data.size(), header.file_size);
  if (file.data.size() > header.file_size) {
    fail_as_damaged(fmt::format("{} bytes follow its end", file.data.size() - header.file_size));
  }
  if (header.magic != kMagic || header.format == 0 || header.index_size > header.file_size - sizeof(Header)) {
    fail_as_damaged("its header is malformed");
  }
  return header;
}

/// A mapped file is aligned already; bytes from elsewhere may not be.
Bytes aligned_in_memory(const Bytes& file) {
  if (reinterpret_cast<std::uintptr_t>(file.data.data()) % kAlignment == 0) return file;
  const std::shared_ptr<void> copy = allocate_aligned(file.data.size(), kAlignment);
  std::memcpy(copy.get(), file.data.data(), file.data.size());
  return {{static_cast<const std::byte*>(copy.get()), file.data.size()}, copy};
}

}  // namespace

// A file that was cut inside its magic, or has one byte of it changed, is still taken for an engine, so that its
// reader can say what happened to it.
bool is_engine_file(const Bytes& file) {
  const std::string_view start = file.text().substr(0, kMagic.size());
  std::size_t differences = 0;
  for (std::size_t index = 0; index < start.size(); ++index) differences += start[index] != kMagic.at(index) ? 1 : 0;
  return !start.empty() && differences <= (start.size() == kMagic.size() ? 1 : 0);
}

void fail_as_damaged(std::string_view cause) {
  fail(ErrorCode::invalid_model, "the engine file is damaged: {}; copy it again, or build it again from the model",
       cause);
}

std::vector<BlobPlace> place_blobs(std::span<const ByteSpan> blobs) {
  const std::vector<std::uint64_t> checksums = checksums_of(blobs);
  std::vector<BlobPlace> places;
  std::uint64_t end = 0;
  for (const ByteSpan blob : blobs) {
    places.push_back({aligned(end), blob.size(), checksums[places.size()]});
    end = aligned(end) + blob.size();
  }
  return places;
}

void write_sections(const ByteSink& write, std::uint32_t format, ByteSpan index, std::span<const ByteSpan> blobs) {
  Header header{.format = format,
                .file_size = sizeof(Header) + index.size(),
                .index_size = index.size(),
                .index_checksum = hash_bytes(index)};
  for (const ByteSpan blob : blobs) header.file_size = aligned(header.file_size) + blob.size();
  header.checksum = checksum_of(header);

  write(bytes_of(header));
  write(index);
  constexpr std::array<std::byte, kAlignment> kZeros{};
  std::uint64_t end = sizeof(Header) + index.size();
  for (const ByteSpan blob : blobs) {
    write(std::span(kZeros).first(aligned(end) - end));
    write(blob);
    release_pages(blob.data(), blob.size());
    end = aligned(end) + blob.size();
  }
}

Sections::Sections(const Bytes& file) {
  const Header header = read_header(file);
  file_ = aligned_in_memory(file);
  index_ = file_.data.subspan(sizeof(Header), header.index_size);
  if (differ(hash_bytes(index_), header.index_checksum)) fail_as_damaged("its index fails its checksum");
}

std::vector<ByteSpan> Sections::blobs(std::span<const BlobPlace> places) const {
  const ByteSpan file = file_.data;
  std::uint64_t end = sizeof(Header) + index_.size();
  const std::uint64_t base = aligned(end);
  std::vector<ByteSpan> blobs;
  for (const BlobPlace& place : places) {
    const std::uint64_t start = aligned(end);
    if (place.offset != start - base || start > file.size() || place.size > file.size() - start) {
      fail_as_damaged("its index puts data in the wrong place");
    }
    const ByteSpan padding = file.subspan(end, start - end);
    if (std::any_of(padding.begin(), padding.end(), [](std::byte byte) { return byte != std::byte{}; })) {
      fail_as_damaged(fmt::format("the padding before byte {} is not zero", start));
    }
    blobs.push_back(file.subspan(start, place.size));
    end = start + place.size;
  }
  if (end != file.size()) fail_as_damaged("its index leaves data unaccounted for");

  const std::vector<std::uint64_t> checksums = checksums_of(blobs);
  for (std::size_t index = 0; index < places.size(); ++index) {
    if (!differ(checksums[index], places[index].checksum)) continue;
    fail_as_damaged(
        fmt::format("the {} bytes from byte {} fail their checksum", places[index].size, base + places[index].offset));
  }
  return blobs;
}

}  // namespace ingot::runtime
