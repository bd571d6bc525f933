// Uses Ingot as a program does: through <ingot/ingot.h> and the shared library alone.
#include <gtest/gtest.h>
#include <protozero/pbf_writer.hpp>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <new>
#include <thread>

#include <ingot/ingot.h>

namespace ingot {
namespace {

using Floats = std::vector<float>;
using protozero::pbf_writer;

// The numbers are those of the fields in onnx.proto.
void add_value(pbf_writer& graph, protozero::pbf_tag_type field, const char* name) {
  pbf_writer value(graph, field);
  value.add_string(1, name);
  pbf_writer type(value, 2);
  pbf_writer tensor(type, 1);
  tensor.add_int32(1, static_cast<std::int32_t>(DType::float32));
  pbf_writer shape(tensor, 2);
  pbf_writer(shape, 1).add_string(2, "batch");
  pbf_writer(shape, 1).add_int64(1, 2);
}

// y[batch, 2] = x[batch, 2] <op> [10, 20]
std::string make_model(const char* op = "Mul") {
  std::string bytes;
  pbf_writer model(bytes);
  model.add_int64(1, 9);
  pbf_writer(model, 8).add_int64(2, 18);
  pbf_writer graph(model, 7);
  {
    pbf_writer node(graph, 1);
    node.add_string(1, "x");
    node.add_string(1, "scale");
    node.add_string(2, "y");
    node.add_string(4, op);
  }
  {
    const std::array<float, 2> scale{10, 20};
    pbf_writer weight(graph, 5);
    weight.add_int64(1, scale.size());
    weight.add_int32(2, static_cast<std::int32_t>(DType::float32));
    weight.add_string(8, "scale");
    weight.add_bytes(9, reinterpret_cast<const char*>(scale.data()), sizeof(scale));
  }
  add_value(graph, 11, "x");
  add_value(graph, 12, "y");
  graph.commit();
  return bytes;
}

Engine build_model(const BuildOptions& options, const char* op = "Mul") {
  std::string model = make_model(op);
  const Engine engine = build(std::as_bytes(std::span(model)), options);
  std::fill(model.begin(), model.end(), '\0');
  return engine;
}

Tensor view(Floats& values) {
  return {DType::float32, {static_cast<std::int64_t>(values.size() / 2), 2}, values.data()};
}

Floats values_of(const Tensor& tensor) { return {tensor.data<float>(), tensor.data<float>() + tensor.size()}; }

Floats run(const Engine& engine, Floats x) { return values_of(engine.run({{"x", view(x)}}).at("y")); }

template <class Body>
void expect_error(ErrorCode code, std::string_view words, const Body& body) {
  try {
    body();
    ADD_FAILURE() << "nothing was thrown about " << words;
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), code) << error.what();
    EXPECT_NE(std::string_view(error.what()).find(words), std::string_view::npos) << error.what();
  }
}

class Api : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    ASSERT_NE(mkdtemp(folder_.data()), nullptr);
    setenv("INGOT_CACHE_DIR", path("cache").c_str(), 1);
  }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  std::string path(const char* name) const { return folder_ + "/" + name; }

 private:
  std::string folder_ = testing::TempDir() + "ingot-XXXXXX";
};

TEST_P(Api, RunsAnyValues) {
  const Engine engine = load(INGOT_SOURCE_DIR "/tests/runtime/format_2.ingot", {.device = GetParam()});
  EXPECT_TRUE(engine.inputs().at(0).is_sequence);
  EXPECT_TRUE(engine.outputs().at(1).is_optional);
  Floats first{1, 2, 3, 4};
  Floats last{5, 6};
  const Tensor x = view(last).reshaped({2});
  const AnyValues outputs = engine.run_any({{"items", std::vector{view(first)}}, {"x", x}});
  const auto& longer = std::get<std::vector<Tensor>>(outputs.at("longer"));
  ASSERT_EQ(longer.size(), 2);
  EXPECT_EQ(values_of(longer[0]), first);
  EXPECT_EQ(values_of(longer[1]), last);
  EXPECT_TRUE(std::holds_alternative<std::monostate>(outputs.at("again")));
  expect_error(ErrorCode::invalid_argument, "sequence", [&] { engine.run({{"items", x}, {"x", x}}); });
  expect_error(ErrorCode::invalid_argument, "run_any", [&] { engine.context().enqueue({}, {}, nullptr); });
}

TEST_P(Api, AContextHoldsTheState) {
  const Engine engine = load(INGOT_SOURCE_DIR "/tests/runtime/format_3.ingot", {.device = GetParam()});
  EXPECT_TRUE(engine.has_state());
  std::array<std::int64_t, 2> entries{3, 4};
  const Tensors inputs{{"x", Tensor(DType::int64, {1, 2}, entries.data())}};
  const auto total = [](const Tensors& outputs) { return *outputs.at("total").data<std::int64_t>(); };
  Context context = engine.context();
  EXPECT_EQ(total(context.run(inputs)), 7);
  EXPECT_EQ(total(context.run(inputs, nullptr)), 14);
  context.reset();
  EXPECT_EQ(total(context.run(inputs)), 7);
  expect_error(ErrorCode::invalid_argument, "engine.context()", [&] { engine.run(inputs); });
  expect_error(ErrorCode::invalid_argument, "no output", [&] { build_model({.state = {{"next", "x"}}}); });
}

TEST_P(Api, DescribesTheModel) {
  const Engine engine = build_model({.device = GetParam(), .precision = "fp16"});
  EXPECT_EQ(engine.device(), GetParam());
  EXPECT_EQ(engine.precision(), "fp16");
  ASSERT_EQ(engine.inputs().size(), 1);
  const TensorInfo& input = engine.inputs().front();
  EXPECT_EQ(input.name, "x");
  EXPECT_EQ(name_of(input.type), "float32");
  EXPECT_EQ(input.shape.at(0).name, "batch");
  EXPECT_EQ(input.shape.at(0).size, -1);
  EXPECT_EQ(input.shape.at(1).size, 2);
  EXPECT_NE(engine.inspect().find(R"("op": "Mul")"), std::string::npos);
}

TEST_P(Api, OutputsAndContextsOutliveTheEngine) {
  Floats x{1, 2, 3, 4};
  const Tensors outputs = build_model({.device = GetParam()}).run({{"x", view(x)}});
  Context context = build_model({.device = GetParam()}, "Add").context();
  EXPECT_EQ(values_of(context.run({{"x", view(x)}}).at("y")), (Floats{11, 22, 13, 24}));
  EXPECT_EQ(values_of(outputs.at("y")), (Floats{10, 40, 30, 80}));
}

TEST_P(Api, EnqueueWritesIntoTheCallersBuffer) {
  Context context = build_model({.device = GetParam(), .shapes = {{"batch", "1..2..4"}}}).context();
  context.warmup();
  Floats x{1, 2};
  Floats y(2);
  context.enqueue({{"x", view(x)}}, {{"y", view(y)}}, context.stream());
  context.wait();
  EXPECT_EQ(y, (Floats{10, 40}));
}

TEST_P(Api, ConvertsOnlyLosslessly) {
  const Engine engine = build_model({.device = GetParam()});
  std::array<std::int16_t, 2> narrow{-1, 2};
  const Tensors outputs = engine.run({{"x", Tensor(DType::int16, {1, 2}, narrow.data())}});
  EXPECT_EQ(values_of(outputs.at("y")), (Floats{-10, 40}));
  expect_error(ErrorCode::invalid_argument, "int32", [&] { engine.run({{"x", Tensor(DType::int32, {1, 2})}}); });
}

TEST_P(Api, SavesAndLoads) {
  std::ofstream(path("model.onnx"), std::ios::binary) << make_model();
  build(path("model.onnx"), {.device = GetParam()}).save(path("model.ingot"));
  EXPECT_EQ(run(load(path("model.ingot"), {.device = GetParam()}), {1, 2}), (Floats{10, 40}));
  expect_error(ErrorCode::invalid_argument, "`load`", [&] { build(path("model.ingot")); });
  expect_error(ErrorCode::invalid_model, "`build`", [&] { load(path("model.onnx")); });
}

TEST_P(Api, ThreadsShareAnEngine) {
  const Engine engine = build_model({.device = GetParam()});
  std::array<std::jthread, 8> threads;
  float count = 0;
  for (std::jthread& thread : threads) {
    thread = std::jthread([&engine, mine = ++count] {
      for (int turn = 0; turn < 100; ++turn) EXPECT_EQ(run(engine, {mine, 1}), (Floats{10 * mine, 20}));
    });
  }
}

TEST_P(Api, ErrorsHaveCodes) {
  expect_error(ErrorCode::invalid_argument, "lost.onnx", [&] { build(path("lost.onnx"), {.device = GetParam()}); });
  expect_error(ErrorCode::invalid_model, "empty", [&] { build(std::span<const std::byte>(), {.device = GetParam()}); });
  expect_error(ErrorCode::invalid_argument, "\"x\"", [&] { build_model({.device = GetParam()}).run({}); });
  expect_error(ErrorCode::device, "cuda:99", [&] { build_model({.device = "cuda:99"}); });
}

TEST_P(Api, ReportsProgress) {
  int reports = 0;
  const auto count = [&](LogLevel level, std::string_view) { reports += level == LogLevel::progress ? 1 : 0; };
  build_model({.device = GetParam(), .log = count});
  EXPECT_GT(reports, 0);
}

TEST_P(Api, OtherExceptionsBecomeErrors) {
  const auto exhaust = [](LogLevel, std::string_view) { throw std::bad_alloc(); };
  expect_error(ErrorCode::out_of_memory, "memory", [&] { build_model({.device = GetParam(), .log = exhaust}); });
  const auto trip = [](LogLevel, std::string_view) { throw std::logic_error("tripped"); };
  expect_error(ErrorCode::internal, "tripped", [&] { build_model({.device = GetParam(), .log = trip}); });
}

INSTANTIATE_TEST_SUITE_P(OnTheHost, Api, testing::Values("ref", "cpu"), [](const auto& info) { return info.param; });

}  // namespace
}  // namespace ingot
