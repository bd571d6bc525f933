#include "runtime/npy.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <numeric>

#include "base/coded.h"
#include "base/dtype.h"
#include "base/error.h"
#include "base/tensors.h"
#include "base/unicode.h"
#include "runtime/zip.h"

namespace ingot::runtime {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::size_t kHeaderAlignment = 64;

struct Layout {
  DType type = DType::float32;
  std::int64_t length = 0;  ///< Of each string, in units of `type`; 0 for an array of numbers.
  Ints shape;
  bool big_endian = false;
  bool column_major = false;
  std::string_view elements;
};

[[noreturn]] void fail_damaged(std::string_view what) {
  fail(ErrorCode::invalid_argument, "{}; write it again with numpy.save", what);
}

std::string type_code(DType type) {
  if (type == DType::boolean) return "b1";
  if (is_float(type)) return fmt::format("f{}", size_of(type));
  return fmt::format("{}{}", is_unsigned(type) ? 'u' : 'i', size_of(type));
}

// Strings have one length and end in zeros: "<U5" holds code points, and "|S5" bytes.
std::int64_t string_length(std::string_view description) {
  std::int64_t length = 0;
  if (description.size() > 2 && (description[1] == 'U' || description[1] == 'S')) {
    std::from_chars(description.data() + 2, description.data() + description.size(), length);
  }
  return std::max<std::int64_t>(length, 0);
}

// `description` is the byte order and the type's code: "<f4".
DType parse_type(std::string_view description) {
  if (string_length(description) > 0) return description[1] == 'U' ? DType::uint32 : DType::uint8;
  for (const DType type : {DType::float16, DType::float32, DType::float64, DType::int8, DType::int16, DType::int32,
                           DType::int64, DType::uint8, DType::uint16, DType::uint32, DType::uint64, DType::boolean}) {
    if (description.size() > 1 && description.substr(1) == type_code(type)) return type;
  }
  fail(ErrorCode::invalid_argument, "its elements are of type {}; save an array of floats, integers, booleans or str",
       description);
}

// The header is a Python dictionary: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
std::string_view after_key(std::string_view header, std::string_view key) {
  const std::size_t found = header.find(key);
  const std::size_t start =
      found == std::string_view::npos ? found : header.find_first_not_of(" :'\"", found + key.size());
  if (start == std::string_view::npos) fail_damaged(fmt::format("its header has no {}", key));
  return header.substr(start);
}

Ints parse_shape(std::string_view text) {
  if (!text.starts_with('(')) fail_damaged("its shape is damaged");
  Ints shape;
  for (std::size_t at = 1;;) {
    at = std::min(text.find_first_not_of(" ,L", at), text.size());
    if (text.substr(at).starts_with(')')) return shape;
    const auto [stop, error] = std::from_chars(text.data() + at, text.data() + text.size(), shape.emplace_back());
    if (error != std::errc() || shape.back() < 0) fail_damaged("its shape is damaged");
    at = stop - text.data();
  }
}

Layout parse_layout(std::string_view file) {
  if (!file.starts_with(kMagic)) fail_damaged("it is not a NumPy array");
  // After the magic come two bytes of version, then the header's length: two bytes in version 1, and four later.
  const std::size_t length_at = kMagic.size() + 2;
  const std::size_t length_bytes = file.substr(kMagic.size()).starts_with('\1') ? 2 : 4;
  const std::size_t start = length_at + length_bytes;
  std::uint32_t length = 0;
  if (file.size() >= start) file.copy(reinterpret_cast<char*>(&length), length_bytes, length_at);
  if (file.size() < start + length) fail_damaged("its header is cut short");

  const std::string_view header = file.substr(start, length);
  const std::string_view rest = after_key(header, "descr");
  const std::string_view description = rest.substr(0, rest.find_first_of("'\""));
  return {.type = parse_type(description),
          .length = string_length(description),
          .shape = parse_shape(after_key(header, "shape")),
          .big_endian = description.starts_with('>'),
          .column_major = after_key(header, "fortran_order").starts_with("True"),
          .elements = file.substr(start + length)};
}

Tensor read_elements(const Layout& layout) {
  const std::size_t width = size_of(layout.type);
  if (static_cast<std::size_t>(element_count(layout.shape)) > layout.elements.size() / width) {
    fail_damaged(fmt::format("it is cut short: {} bytes cannot hold {}{}", layout.elements.size(), name_of(layout.type),
                             to_string(layout.shape)));
  }
  Tensor tensor(layout.type, layout.column_major ? Ints(layout.shape.rbegin(), layout.shape.rend()) : layout.shape);
  char* const bytes = tensor.data<char>();
  const std::size_t size = layout.elements.copy(bytes, tensor.bytes());
  for (std::size_t at = 0; layout.big_endian && at < size; at += width) std::reverse(bytes + at, bytes + at + width);
  if (!layout.column_major) return tensor;

  Ints reversal(layout.shape.size());
  std::iota(reversal.rbegin(), reversal.rend(), 0);
  return transposed(tensor, reversal);
}

Tensor read_strings(Layout layout) {
  const Ints shape = layout.shape;
  const std::int64_t length = layout.length;
  // The units of one string are next to each other in either order.
  layout.shape.insert(layout.column_major ? layout.shape.begin() : layout.shape.end(), length);
  const Tensor units = read_elements(layout);
  Tensor strings(DType::string, shape);
  const std::int64_t count = strings.size();
  for (std::int64_t i = 0; i < count; ++i) {
    std::u32string text;
    for (std::int64_t j = 0; j < length; ++j) {
      text += static_cast<char32_t>(int_at(units, layout.column_major ? j * count + i : i * length + j));
    }
    text.erase(text.find_last_not_of(U'\0') + 1);
    strings.data<std::string>()[i] = layout.type == DType::uint32 ? utf8(text) : std::string(text.begin(), text.end());
  }
  return strings;
}

/// [strings, length]
Tensor padded_code_points(const Tensor& strings) {
  std::vector<std::u32string> texts(strings.size());
  std::transform(strings.data<std::string>(), strings.data<std::string>() + strings.size(), texts.begin(), code_points);
  std::int64_t length = 1;
  for (const std::u32string& text : texts) length = std::max(length, std::ssize(text));
  Tensor points(DType::uint32, {strings.size(), length});
  std::fill_n(points.data<char32_t>(), points.size(), 0);
  for (std::size_t i = 0; i < texts.size(); ++i) texts[i].copy(points.data<char32_t>() + i * length, length);
  return points;
}

std::string header_for(const std::string& code, const Ints& shape) {
  std::string sizes;
  for (const std::int64_t size : shape) sizes += fmt::format("{}, ", size);
  std::string text = fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({})}}", code, sizes);
  const std::size_t used = kMagic.size() + 4 + text.size() + 1;
  text.append((kHeaderAlignment - used % kHeaderAlignment) % kHeaderAlignment, ' ').push_back('\n');
  const std::string version_and_length{1, 0, static_cast<char>(text.size() % 256),
                                       static_cast<char>(text.size() / 256)};
  return std::string(kMagic) + version_and_length + text;
}

}  // namespace

bool is_npy(const Bytes& file) { return file.text().starts_with(kMagic); }

Tensor read_npy(const Bytes& file, const std::string& path) {
  try {
    const Layout layout = parse_layout(file.text());
    return layout.length > 0 ? read_strings(layout) : read_elements(layout);
  } catch (const Error& error) {
    rethrow_in(path, error);
  }
}

std::map<std::string, Tensor> read_npz(const Bytes& file, const std::string& path) {
  std::map<std::string, Tensor> arrays;
  for (const ZipMember& member : read_zip(file, path)) {
    const std::string name = member.name.substr(0, member.name.ends_with(".npy") ? member.name.size() - 4 : SIZE_MAX);
    if (!arrays.emplace(name, read_npy(member.contents, fmt::format("{}: {}", path, member.name))).second) {
      fail(ErrorCode::invalid_argument, R"({} holds "{}" twice; keep one)", path, name);
    }
  }
  return arrays;
}

void write_npy(FileWriter& file, const Tensor& tensor) {
  const bool has_strings = tensor.type() == DType::string;
  Tensor written = has_strings ? padded_code_points(tensor) : decoded(tensor);
  if (written.type() == DType::bfloat16) written = converted(written, DType::float32);
  file.write(
      header_for(has_strings ? fmt::format("U{}", written.shape()[1]) : type_code(written.type()), tensor.shape()));
  file.write(std::span(written.data<const std::byte>(), written.bytes()));
}

}  // namespace ingot::runtime
