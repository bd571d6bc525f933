#include "runtime/engine_file.h"

#include <sys/mman.h>

#include <cmath>
#include <cstring>

#include "base/hash.h"
#include "base/support.h"
#include "ir/text.h"
#include "plan/backends.h"

namespace ingot::testing {
namespace {

void save(const std::string& path, const runtime::PortableModel& model, const runtime::StoredEntries& entries,
          const std::string& built_for) {
  FileWriter file(path);
  runtime::write_engine_file([&](runtime::ByteSpan bytes) { file.write(bytes); }, model, entries, built_for);
  file.commit();
}

namespace op = ir::op;
using runtime::EngineFile;
using runtime::PortableModel;

// Positions in the header, as docs/engine-file.md gives them.
constexpr std::size_t kFormatAt = 8;
constexpr std::size_t kIndexSizeAt = 24;
constexpr std::size_t kIndexChecksumAt = 32;
constexpr std::size_t kHeaderChecksumAt = 56;
constexpr std::size_t kHeaderSize = 64;

/// Has every kind of attribute and every table. format_1.ingot holds it, so it must not change.
EngineFile sample() {
  EngineFile file{.model = {.precision = passes::Precision::tf32,
                            .metadata = {{"author", "nobody"}, {"labels", std::string("a\0b", 3)}},
                            .remarks = {"first", "second"}},
                  .entries = {{"answer", "recipe 3"}, {"empty", ""}, {"kernel", std::string("\0\1\2", 3)}},
                  .built_for = "a device"};
  ir::Graph& graph = file.model.graph;
  graph.sources =
      std::make_shared<const std::vector<ir::SourceNode>>(std::vector<ir::SourceNode>{{"fc", "MatMul"}, {"", "TopK"}});
  const Dim rows(Symbol{.name = "batch size", .least = 1, .usual = 2, .most = 8});
  const Dim count(Symbol{.name = "count"});
  const Tensor weights = tensor_of_floats(DType::float32, {2, 3}, Floats{1, 2, 3, 6, 5, 4});

  const ir::Value x = graph.append(op::Input{"x", DType::float32, {rows, 2}}, {}).result();
  graph.append(op::ReadDim{count}, {graph.append(op::Input{"k", DType::int64, {}}, {}).result()});
  graph.current_origins = {0};
  const ir::Value y =
      graph.append(op::MatMul{.tf32 = true}, {x, graph.append(op::Constant{weights}, {}).result()}).result();
  graph.current_origins = {0, 1};
  graph.add_output("best", graph.append(op::TopK{.axis = 1, .count = min(count, 3)}, {y}).result(1));
  graph.current_origins = {};
  graph.add_output("y", graph.append(op::Map{ir::Fn::cast, DType::float16}, {y}).result());
  graph.add_output("normed", graph.append(op::Norm{.axes = {1}, .epsilon = -0.0}, {y}).result());
  graph.add_output("tied", graph.append(op::Constant{weights.reshaped({6})}, {}).result());
  graph.add_output("nothing", graph.append(op::Constant{Tensor(DType::boolean, {0, 2})}, {}).result());
  graph.checks = {{count, Check::Relation::at_most, 2 * rows + 1, "too many"},
                  {mod(rows, 2), Check::Relation::broadcasts_to, 0, "never"},
                  {floor_div(count, 100), Check::Relation::equal, 0, "far too many"}};
  return file;
}

std::string describe(const EngineFile& file) {
  const ir::Graph& graph = file.model.graph;
  std::string text = ir::to_text(graph) + std::string(passes::name_of(file.model.precision)) + file.built_for;
  for (const ir::Node* node : graph.nodes()) text += graph.describe(node->origins);
  for (const Check& check : graph.checks) text += check.reason;
  for (const Symbol& symbol : ir::symbols_of(graph)) text += to_string(Ints{symbol.least, symbol.usual, symbol.most});
  for (const std::string& remark : file.model.remarks) text += remark + ";";
  for (const auto& [key, value] : file.model.metadata) text += key + "=" + value + ";";
  for (const auto& [key, value] : file.entries) text += key + ":" + value + ";";
  return text;
}

Bytes view_of(std::string_view bytes) { return {std::as_bytes(std::span(bytes)), nullptr}; }
EngineFile read_bytes(std::string_view bytes) { return runtime::read_engine_file(view_of(bytes), "model.ingot"); }
EngineFile read_path(const std::string& path) { return runtime::read_engine_file(map_file(path), path); }

/// With the checksums of the index and the header made right, as another writer would have left them.
std::string resealed(std::string bytes) {
  const auto seal = [&](std::size_t at, std::size_t start, std::size_t size) {
    const std::uint64_t checksum = hash_bytes(view_of(bytes).data.subspan(start, size));
    std::memcpy(&bytes[at], &checksum, sizeof checksum);
  };
  std::uint64_t index_size = 0;
  std::memcpy(&index_size, &bytes[kIndexSizeAt], sizeof index_size);
  seal(kIndexChecksumAt, kHeaderSize, index_size);
  seal(kHeaderChecksumAt, 0, kHeaderChecksumAt);
  return bytes;
}

PortableModel model_of(const std::vector<Tensor>& constants) {
  PortableModel model;
  for (const Tensor& tensor : constants)
    model.graph.add_output("", model.graph.append(op::Constant{tensor}, {}).result());
  return model;
}

const Tensor& constant_of(const EngineFile& file, std::size_t output) {
  return *file.model.graph.outputs().at(output).value.constant();
}

class EngineFiles : public ::testing::Test {
 protected:
  std::string bytes_of(const EngineFile& file) const {
    save(path, file.model, file.entries, file.built_for);
    return read_file(path);
  }

  Scratch scratch;
  std::string path = scratch / "model.ingot";
};

TEST_F(EngineFiles, KeepEverything) {
  const std::string bytes = bytes_of(sample());
  const EngineFile file = read_path(path);
  EXPECT_EQ(describe(file), describe(sample()));
  EXPECT_TRUE(std::signbit(file.model.graph.outputs()[2].value.as<op::Norm>()->epsilon));
  EXPECT_EQ(describe(read_bytes(std::string_view(" " + bytes).substr(1))), describe(sample()));
  EXPECT_EQ(read_bytes(bytes_of({})).model.graph.sources, nullptr);
}

TEST_F(EngineFiles, HaveTheSameBytesEachTime) {
  const std::string bytes = bytes_of(sample());
  EXPECT_EQ(bytes_of(sample()), bytes);
  EXPECT_EQ(bytes_of(read_path(path)), bytes);
}

TEST_F(EngineFiles, OfFormat1StayReadable) {
  const EngineFile file = read_path(INGOT_SOURCE_DIR "/tests/runtime/format_1.ingot");
  EXPECT_EQ(describe(file), describe(sample()));
  const std::vector<Tensor> outputs =
      ir::interpret(file.model.graph,
                    {tensor_of_floats(DType::float32, {1, 2}, Floats{2, 1}), tensor_of_ints(DType::int64, {}, Ints{2})},
                    plan::ref_evaluator());
  EXPECT_EQ(ints_in(outputs.at(0)), (Ints{2, 1}));
  EXPECT_EQ(floats_in(outputs.at(1)), (Floats{8, 9, 10}));
}

TEST_F(EngineFiles, HoldEachWeightOnceAndMapIt) {
  const Tensor weights = random_tensor(DType::float32, {1000, 700}, 1);
  const Tensor odd = random_tensor(DType::int8, {3}, 2);
  save(path, model_of({odd, weights, weights.reshaped({700000})}), {}, "");
  Bytes mapped = map_file(path);
  EXPECT_LT(mapped.data.size(), weights.bytes() + 2000);
  const EngineFile file = runtime::read_engine_file(mapped, path);
  EXPECT_EQ(constant_of(file, 1).data<const std::byte>(), mapped.data.last(weights.bytes()).data());
  EXPECT_EQ(constant_of(file, 2).data(), constant_of(file, 1).data());
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(constant_of(file, 1).data()) % 64, 0);

  std::string damaged(mapped.text());
  mapped = {};
  EXPECT_EQ(relative_l2(constant_of(file, 1), weights), 0);
  damaged.back() ^= 1;
  EXPECT_TRUE(fails_with(ErrorCode::invalid_model, {"2800000 bytes", "checksum"}, [&] { read_bytes(damaged); }));
}

TEST_F(EngineFiles, GoPastTwoGigabytes) {
  constexpr std::int64_t kSize = (std::int64_t{1} << 31) + 5;
  // Pages that are only read take no memory.
  void* zeros = mmap(nullptr, kSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  ASSERT_NE(zeros, MAP_FAILED);
  const Tensor huge(DType::uint8, {kSize}, zeros, {}, {zeros, [](void* start) { munmap(start, kSize); }});
  huge.data<char>()[kSize - 1] = 7;
  save(path, model_of({huge, tensor_of_ints(DType::int32, {}, Ints{9})}), {{"key", "value"}}, "");
  const EngineFile file = read_path(path);
  EXPECT_EQ(int_at(constant_of(file, 0), kSize - 1), 7);
  EXPECT_EQ(int_at(constant_of(file, 1), 0), 9);
  EXPECT_EQ(file.entries.at("key"), "value");
}

TEST_F(EngineFiles, AreRefusedWithAnyByteChanged) {
  const std::string bytes = bytes_of(sample());
  for (std::size_t index = 0; index < bytes.size(); ++index) {
    std::string changed = bytes;
    changed[index] = static_cast<char>(changed[index] ^ (1 << index % 8));
    ASSERT_TRUE(runtime::is_engine_file(view_of(changed))) << index;
    ASSERT_TRUE(fails_with(ErrorCode::invalid_model, {"model.ingot: ", "damaged"}, [&] { read_bytes(changed); }))
        << index;
  }
}

TEST_F(EngineFiles, AreRefusedAtAnyOtherLength) {
  const std::string bytes = bytes_of(sample());
  for (std::size_t size = 1; size < bytes.size(); ++size) {
    ASSERT_TRUE(fails_with(ErrorCode::invalid_model, {"truncated"}, [&] { read_bytes(bytes.substr(0, size)); }))
        << size;
  }
  EXPECT_TRUE(fails_with(ErrorCode::invalid_model, {"follow its end"}, [&] { read_bytes(bytes + '\0'); }));
}

TEST_F(EngineFiles, AreToldFromOtherFiles) {
  for (const std::string_view other : {"", "\x08\x09\x12\x07pytorch", "\x89PNG\r\n\x1a\n"}) {
    EXPECT_FALSE(runtime::is_engine_file(view_of(other)));
    EXPECT_TRUE(fails_with(ErrorCode::invalid_model, {"not an Ingot engine"}, [&] { read_bytes(other); }));
  }
}

TEST_F(EngineFiles, FromALaterReleaseAreRefusedWithTheCause) {
  const std::string bytes = bytes_of(sample());
  const auto refuses = [](const std::string& later, std::string_view cause) {
    return fails_with(ErrorCode::unsupported, {cause, "upgrade Ingot"}, [&] { read_bytes(resealed(later)); });
  };
  const auto replaced = [&](std::string_view known, std::string_view unknown) {
    return std::string(bytes).replace(bytes.find(known), known.size(), unknown);
  };
  EXPECT_TRUE(refuses(std::string(bytes).replace(kFormatAt, 1, "\4"), "format version 4"));
  EXPECT_TRUE(refuses(replaced("Norm", "Warp"), "unknown operation \"Warp\""));
  EXPECT_TRUE(refuses(replaced("epsilon", "upsilon"), "no attribute \"upsilon\""));
  EXPECT_TRUE(refuses(replaced("bool", "int3"), "unknown tensor type \"int3\""));
  EXPECT_TRUE(refuses(replaced("at_most", "divides"), "unknown relation \"divides\""));
  EXPECT_TRUE(refuses(replaced("tf32", "mxf4"), "mxf4"));
}

// A faulty writer's index has the right checksum. It may be read or refused, but it is never blamed on Ingot.
TEST_F(EngineFiles, WithAMalformedIndexAreRefused) {
  const std::string bytes = bytes_of(sample());
  int refusals = 0;
  for (std::size_t index = kHeaderSize; index < bytes.size(); ++index) {
    for (const int flipped : {0x01, 0x84}) {
      std::string changed = bytes;
      changed[index] = static_cast<char>(changed[index] ^ flipped);
      try {
        ir::verify(read_bytes(resealed(changed)).model.graph);
      } catch (const Error& error) {
        ASSERT_TRUE(error.code() == ErrorCode::invalid_model || error.code() == ErrorCode::unsupported) << error.what();
        ++refusals;
      }
    }
  }
  EXPECT_GT(refusals, std::ssize(bytes));
}

}  // namespace
}  // namespace ingot::testing
