#include <algorithm>
#include <protozero/pbf_reader.hpp>

#include "base/error.h"
#include "onnx/foreign_files.h"
#include "onnx/model.h"
#include "onnx/schema.h"

namespace ingot::onnx {
namespace {

using protozero::pbf_reader;
using Wire = protozero::pbf_wire_type;

class Reader {
 public:
  explicit Reader(const Bytes& file) : file_(file) {}

  template <Message T>
  void read_fields(pbf_reader source, T& message) {
    for (const char* start = source.data().data(); source.next(); start = source.data().data()) {
      const std::uint32_t tag = source.tag();
      bool known = false;
      bool keep = true;
      fields(message, [&](std::uint32_t number, auto& member, auto... /*packed*/) {
        if (number != tag) return;
        read(source, member);
        known = true;
        keep = is_default(member);
      });
      if (!known) source.skip();
      if (keep) message.kept.push_back({tag, part({start, static_cast<std::size_t>(source.data().data() - start)})});
    }
  }

 private:
  static pbf_reader& expect(pbf_reader& source, Wire wire) {
    if (source.wire_type() != wire) throw protozero::unknown_pbf_wire_type_exception();
    return source;
  }
  static protozero::data_view view(pbf_reader& source) { return expect(source, Wire::length_delimited).get_view(); }
  static bool is_packed(const pbf_reader& source) { return source.wire_type() == Wire::length_delimited; }

  Bytes part(protozero::data_view bytes) const {
    return {std::as_bytes(std::span(bytes.data(), bytes.size())), file_.owner};
  }

  static void read(pbf_reader& source, std::int64_t& value) { value = expect(source, Wire::varint).get_int64(); }
  static void read(pbf_reader& source, float& value) { value = expect(source, Wire::fixed32).get_float(); }
  static void read(pbf_reader& source, double& value) { value = expect(source, Wire::fixed64).get_double(); }
  static void read(pbf_reader& source, std::string& value) { value = view(source).to_string(); }
  void read(pbf_reader& source, Bytes& value) const { value = part(view(source)); }

  template <Message T>
  void read(pbf_reader& source, T& message) {
    if (++depth_ > kMaxMessageDepth) {
      fail(ErrorCode::unsupported, "its messages nest more than {} deep, which is Ingot's limit; flatten the subgraphs",
           kMaxMessageDepth);
    }
    read_fields(pbf_reader(view(source)), message);
    --depth_;
  }

  template <class T>
  void read(pbf_reader& source, std::optional<T>& value) {
    read(source, value ? *value : value.emplace());
  }

  template <class T>
  void read(pbf_reader& source, std::vector<T>& values) {
    if constexpr (std::is_arithmetic_v<T>) {
      if (is_packed(source)) return unpack(source.get_view(), values);
    }
    read(source, values.emplace_back());
  }

  static void unpack(protozero::data_view bytes, Ints& values) {
    const char* end = bytes.data() + bytes.size();
    for (const char* next = bytes.data(); next != end;) {
      values.push_back(static_cast<std::int64_t>(protozero::decode_varint(&next, end)));
    }
  }

  template <std::floating_point T>
  static void unpack(protozero::data_view bytes, std::vector<T>& values) {
    if (bytes.size() % sizeof(T) != 0) throw protozero::invalid_length_exception();
    const std::size_t first = values.size();
    values.resize(first + bytes.size() / sizeof(T));
    std::copy_n(bytes.data(), bytes.size(), reinterpret_cast<char*>(values.data() + first));
  }

  const Bytes& file_;
  int depth_ = 0;
};

template <Message T>
T read_file(const Bytes& file, const std::string& path, bool (*is_whole)(const T&)) {
  const std::string_view name = path.empty() ? std::string_view("the model") : path;
  const std::string_view text = file.text();
  T message;
  try {
    Reader(file).read_fields(pbf_reader(text.data(), text.size()), message);
  } catch (const protozero::exception&) {
    message = {};
  } catch (const Error& error) {
    rethrow_in(name, error);
  }
  if (!is_whole(message)) fail(ErrorCode::invalid_model, "{}: {}", name, what_it_is(text, path));
  return message;
}

}  // namespace

Model read_model(const Bytes& file, const std::string& path) {
  // Opsets follow the graph in the file, so one that is cut between two fields lacks them. They came with IR version 3.
  return read_file<Model>(file, path, [](const Model& model) {
    return model.graph.has_value() && (!model.opsets.empty() || model.ir_version < 3);
  });
}

TensorProto read_tensor_message(const Bytes& file, const std::string& path) {
  return read_file<TensorProto>(file, path, [](const TensorProto& tensor) { return tensor.data_type != 0; });
}

}  // namespace ingot::onnx
