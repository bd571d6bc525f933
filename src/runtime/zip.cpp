#include "runtime/zip.h"

#include <zlib.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>

#include <ingot/tensor.h>
#include "base/error.h"

namespace ingot::runtime {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kEntrySignature = "PK\1\2";
constexpr std::string_view kEndSignature = "PK\5\6";
constexpr std::string_view kWideLocatorSignature = "PK\6\7";
constexpr std::size_t kWideLocatorBytes = 20;
constexpr std::uint64_t kSeeWideField = 0xFFFFFFFF;
constexpr std::uint64_t kWideFieldTag = 1;
constexpr std::uint64_t kStored = 0;
constexpr std::uint64_t kDeflated = 8;
constexpr std::uint64_t kLargestDeflateRatio = 1032;

void require(bool holds, const char* otherwise = "the archive is cut short or damaged") {
  if (!holds) fail(ErrorCode::invalid_argument, "{}; write it again with numpy.savez", otherwise);
}

// Reads the fields of a record in order, never past the end.
class Cursor {
 public:
  Cursor(std::string_view bytes, std::uint64_t start) : rest_(bytes) { take(start); }

  bool at(std::string_view signature) const { return rest_.starts_with(signature); }
  bool at_end() const { return rest_.empty(); }

  std::string_view take(std::uint64_t size) {
    require(size <= rest_.size());
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }

  std::uint64_t number(std::size_t bytes) {
    std::uint64_t value = 0;
    take(bytes).copy(reinterpret_cast<char*>(&value), bytes);
    return value;
  }

 private:
  std::string_view rest_;
};

struct Entry {
  std::string_view name;
  std::uint64_t method = 0;
  std::uint64_t checksum = 0;
  std::uint64_t packed_size = 0;
  std::uint64_t size = 0;
  std::uint64_t offset = 0;
};

std::uint64_t find_directory(std::string_view file) {
  const std::size_t end = file.rfind(kEndSignature);
  require(end != std::string_view::npos, "it is not a .npz archive, or is cut short");
  if (end < kWideLocatorBytes || !Cursor(file, end - kWideLocatorBytes).at(kWideLocatorSignature)) {
    return Cursor(file, end + 16).number(4);
  }
  Cursor wide_end(file, Cursor(file, end - kWideLocatorBytes + 8).number(8));
  wide_end.take(48);
  return wide_end.number(8);
}

void read_wide_fields(std::string_view extras, Entry& entry) {
  for (Cursor cursor(extras, 0); !cursor.at_end();) {
    const std::uint64_t tag = cursor.number(2);
    Cursor fields(cursor.take(cursor.number(2)), 0);
    for (std::uint64_t* field : {&entry.size, &entry.packed_size, &entry.offset}) {
      if (tag == kWideFieldTag && *field == kSeeWideField) *field = fields.number(8);
    }
  }
}

Entry read_entry(Cursor& cursor) {
  Entry entry;
  cursor.take(10);  // Signature, versions and flags.
  entry.method = cursor.number(2);
  cursor.take(4);  // Time and date.
  entry.checksum = cursor.number(4);
  entry.packed_size = cursor.number(4);
  entry.size = cursor.number(4);
  const std::uint64_t name_size = cursor.number(2);
  const std::uint64_t extras_size = cursor.number(2);
  const std::uint64_t comment_size = cursor.number(2);
  cursor.take(8);  // Disk and attributes.
  entry.offset = cursor.number(4);
  entry.name = cursor.take(name_size);
  read_wide_fields(cursor.take(extras_size), entry);
  cursor.take(comment_size);
  return entry;
}

Bytes inflated(std::span<const std::byte> packed, std::uint64_t size) {
  require(size / kLargestDeflateRatio <= packed.size());
  const auto result = std::make_shared<const Tensor>(DType::uint8, std::vector{static_cast<std::int64_t>(size)});
  z_stream stream{};
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, int (*)(z_stream*)> closer(&stream, inflateEnd);
  stream.next_in = reinterpret_cast<const Bytef*>(packed.data());
  stream.next_out = result->data<Bytef>();
  int status = Z_OK;
  while (status == Z_OK) {
    constexpr std::uint64_t kMostAtOnce = std::numeric_limits<uInt>::max();
    stream.avail_in = std::min<std::uint64_t>(packed.size() - stream.total_in, kMostAtOnce);
    stream.avail_out = std::min<std::uint64_t>(size - stream.total_out, kMostAtOnce);
    status = inflate(&stream, Z_NO_FLUSH);
  }
  require(status == Z_STREAM_END && stream.total_out == size);
  return {.data = {result->data<const std::byte>(), size}, .owner = result};
}

Bytes read_contents(const Bytes& file, const Entry& entry) {
  require(entry.method == kStored || entry.method == kDeflated, "it is compressed in a way that NumPy does not use");
  Cursor cursor(file.text(), entry.offset);
  cursor.take(26);  // What the directory has told already.
  const std::uint64_t name_size = cursor.number(2);
  cursor.take(name_size + cursor.number(2));
  const auto packed = std::as_bytes(std::span(cursor.take(entry.packed_size)));
  Bytes contents = entry.method == kStored ? Bytes{.data = packed, .owner = file.owner} : inflated(packed, entry.size);
  require(crc32_z(0, reinterpret_cast<const Bytef*>(contents.data.data()), contents.data.size()) == entry.checksum);
  return contents;
}

}  // namespace

bool is_zip(const Bytes& file) { return file.text().starts_with("PK\3\4"); }

std::vector<ZipMember> read_zip(const Bytes& file, const std::string& path) {
  try {
    std::vector<ZipMember> members;
    Cursor cursor(file.text(), find_directory(file.text()));
    require(cursor.at("PK"));
    while (cursor.at(kEntrySignature)) {
      const Entry entry = read_entry(cursor);
      members.push_back({.name = std::string(entry.name), .contents = read_contents(file, entry)});
    }
    return members;
  } catch (const Error& error) {
    rethrow_in(path, error);
  }
}

}  // namespace ingot::runtime
