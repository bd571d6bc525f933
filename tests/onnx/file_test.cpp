// The reader, the writer, tensors and external data.
#include <cstdlib>
#include <filesystem>
#include <protozero/pbf_writer.hpp>

#include "onnx/models.h"
#include "onnx/tensor_file.h"
#include "onnx/tensors.h"
#include "plan/backends.h"

namespace ingot::onnx {
namespace {

namespace fs = std::filesystem;
using protozero::pbf_writer;

constexpr ErrorCode kInvalid = ErrorCode::invalid_model;

Model adder(TensorProto weights) {
  return model_of({tensor_info("x", {"2"})}, {{"Add", {"x", "w"}, {"y"}}}, {std::move(weights)});
}

Model reread(std::string text) { return read_model(bytes_of(std::move(text)), "model.onnx"); }

Tensor decoded(const TensorProto& tensor) {
  return read_tensor_proto(bytes_of(write_tensor_message(tensor)), "input.pb");
}

/// With fields that Model has no member for, and defaults that are written out, at each level.
std::string file_with_other_fields() {
  std::string bytes;
  pbf_writer model(bytes);
  model.add_int64(1, 9);
  model.add_string(2, "");
  model.add_string(6, "what the model is for");
  {
    pbf_writer graph(model, 7);
    {
      pbf_writer node(graph, 1);
      node.add_string(1, "");
      node.add_string(1, "x");
      node.add_string(3, "");
      node.add_string(4, "Custom");
      {
        pbf_writer attribute(node, 5);
        attribute.add_string(1, "axis");
        attribute.add_int64(3, 0);
        attribute.add_int64(20, 2);
      }
      node.add_fixed64(999, 7);
    }
    graph.add_string(10, "what the graph is for");
  }
  pbf_writer(model, 8).add_int64(2, 18);
  model.add_fixed32(1000, 5);
  return bytes;
}

TEST(ModelFile, ComesBackByteForByte) {
  const std::string bytes = file_with_other_fields();
  EXPECT_EQ(write_model(reread(bytes)), bytes);
}

TEST(ModelFile, KeepsOtherFieldsThroughAnEdit) {
  Model model = reread(file_with_other_fields());
  model.graph->nodes[0].name = "renamed";
  model.graph->nodes[0].attributes[0].integer = -1;
  const std::string bytes = write_model(model);
  EXPECT_NE(bytes.find("what the graph is for"), std::string::npos);
  const NodeProto node = reread(bytes).graph->nodes[0];
  EXPECT_EQ(node.name, "renamed");
  EXPECT_EQ(node.inputs, (Names{"", "x"}));
  EXPECT_EQ(node.attributes[0].integer, -1);
  ASSERT_EQ(node.kept.size(), 1);
  EXPECT_EQ(node.kept[0].number, 999);
}

TEST(ModelFile, TellsAScalarFromAnUnknownRank) {
  Model model = model_of({tensor_info("scalar", {}), tensor_info("any", {}), tensor_info("vector", {""})}, {});
  model.graph->inputs[1].type->tensor->shape.reset();
  const std::vector<ValueInfoProto> inputs = reread(write_model(model)).graph->inputs;
  EXPECT_EQ(inputs[0].type->tensor->shape.value().dims.size(), 0);
  EXPECT_FALSE(inputs[1].type->tensor->shape);
  EXPECT_EQ(inputs[2].type->tensor->shape.value().dims.size(), 1);
}

TEST(ModelFile, IsRefusedWhereverItIsCut) {
  const std::string bytes = write_model(adder(floats("w", {2}, {1, 2})));
  for (std::size_t size = 1; size < bytes.size(); ++size) {
    EXPECT_TRUE(fails([&] { reread(bytes.substr(0, size)); }, kInvalid, {"model.onnx: ", "cut short"})) << size;
  }
}

TEST(ModelFile, SaysWhatAnotherFileIs) {
  const std::vector<std::pair<std::string, Names>> files{
      {"", {"model.onnx", "empty"}},
      {"version https://git-lfs.github.com/spec/v1\noid sha256:12\nsize 3\n", {"Git LFS", "git lfs pull"}},
      {"\n<!DOCTYPE html>\n<html><body>Not found</body></html>", {"HTML", "download"}},
      {"<\n   ir_version: 10,\n", {"text form", "onnx.save"}},
      {"{\n  \"ir_version\": \"10\",\n", {"text form", "onnx.save"}},
      {"PK\x03\x04 archive/data.pkl", {"zip", "PyTorch", "export"}},
      {"\x1c\x01\x01\x01TFL3", {"TensorFlow Lite", "python -m ingot.convert model.onnx -o"}},
      {"\x0a\x08\x0a\x01x\x12\x03Neg", {"GraphDef", "ingot.convert"}},
      {"\x0a\x01n\xa2\x06\x03\x0a\x01x", {"Caffe", "ingot.convert"}},
      {"name: \"net\"\nlayer {\n", {"Caffe", "ingot.convert"}},
      {"{\n  \"nodes\": [\n    {\n      \"op\": \"null\",", {"MXNet", "ingot.convert"}},
      {"\x0a\xff\xff\xff\xff\x7f\x0a\xff\xff\xff\xff\x7f", {"damaged"}},
      {"layer", {"damaged"}},
  };
  for (const auto& file : files) EXPECT_TRUE(fails([&] { reread(file.first); }, kInvalid, file.second));
}

TEST(ModelFile, BoundsItsNesting) {
  Model model = model_of({}, {});
  for (int depth = 0; depth < kMaxMessageDepth / 3 + 1; ++depth) {
    NodeProto node{"If"};
    node.attributes.push_back(graph_attribute("then_branch", *std::move(model.graph)));
    model.graph = GraphProto{};
    model.graph->nodes.push_back(std::move(node));
  }
  EXPECT_TRUE(fails([&] { reread(write_model(model)); }, ErrorCode::unsupported, {"model.onnx", "nest"}));
}

TEST(TensorFile, SharesRawDataOnlyWhereItIsAligned) {
  int shared = 0;
  for (const char* name : {"a", "ab", "abc", "abcd"}) {
    const Bytes file = bytes_of(write_tensor_message(floats(name, {2}, {1.5, -2})));
    const Tensor tensor = read_tensor_proto(file, "input.pb");
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(tensor.data()) % sizeof(float), 0);
    EXPECT_EQ(elements_of(tensor), (Doubles{1.5, -2}));
    shared += tensor.data() == file.data.last(tensor.bytes()).data() ? 1 : 0;
  }
  EXPECT_EQ(shared, 1);
}

TEST(TensorFile, ReadsEveryTypedField) {
  EXPECT_EQ(elements_of(decoded({.data_type = 1, .dims = {2}, .float_data = {1, -0.5}})), (Doubles{1, -0.5}));
  EXPECT_EQ(elements_of(decoded({.data_type = 11, .double_data = {0.1}})), Doubles{0.1});
  EXPECT_EQ(elements_of(decoded({.data_type = 3, .dims = {2}, .int32_data = {-128, 5}})), (Doubles{-128, 5}));
  EXPECT_EQ(elements_of(decoded({.data_type = 10, .int32_data = {0xC000}})), Doubles{-2});
  EXPECT_EQ(elements_of(decoded({.data_type = 12, .uint64_data = {4000000000}})), Doubles{4e9});
  EXPECT_EQ(int_at(decoded({.data_type = 7, .int64_data = {-kUnbounded}}), 0), -kUnbounded);
  EXPECT_EQ(decoded({.data_type = 1, .dims = {0, 3}}).shape(), (Ints{0, 3}));
  EXPECT_EQ(*decoded({.data_type = 9, .raw_data = bytes_of("\xff")}).data<std::uint8_t>(), 1);
}

TEST(TensorFile, RefusesDataThatDoesNotFit) {
  const TensorProto cut{.name = "w", .data_type = 1, .dims = {16, 8}, .raw_data = bytes_of(std::string(100, 'x'))};
  EXPECT_TRUE(fails([&] { decoded(cut); }, kInvalid, {"input.pb", "\"w\"", "16x8", "512 bytes", "100"}));
  EXPECT_TRUE(fails([] { decoded({.data_type = 1, .dims = {-1}}); }, kInvalid, {"negative"}));
  EXPECT_TRUE(
      fails([] { decoded({.data_type = 1, .dims = {1LL << 40, 1LL << 40}}); }, ErrorCode::unsupported, {"limit"}));
  EXPECT_TRUE(fails([] { decoded({.data_type = 14}); }, ErrorCode::unsupported, {"complex64"}));
}

TEST(SparseTensor, BecomesDense) {
  ExternalData none("");
  SparseTensorProto sparse{.values = floats("w", {2}, {5, 7}), .indices = ints("", {1, 2}), .dims = {2, 2}};
  EXPECT_EQ(elements_of(to_tensor(sparse, none)), (Doubles{0, 5, 7, 0}));
  sparse.indices = ints("", {0, 0, 1, 1});
  sparse.indices->dims = {2, 2};
  EXPECT_EQ(elements_of(to_tensor(sparse, none)), (Doubles{5, 0, 0, 7}));
  sparse.indices = ints("", {1, 4});
  EXPECT_TRUE(fails([&] { to_tensor(sparse, none); }, kInvalid, {"out of range"}));
}

class ExternalDataTest : public testing::Test {
 protected:
  void SetUp() override {
    std::string pattern = fs::temp_directory_path() / "ingot-XXXXXX";
    ASSERT_NE(mkdtemp(pattern.data()), nullptr);
    root_ = pattern;
  }
  void TearDown() override { fs::remove_all(root_); }

  void write(const std::string& name, std::string_view bytes) const {
    fs::create_directories((root_ / name).parent_path());
    FileWriter writer(root_ / name);
    writer.write(bytes);
    writer.commit();
  }

  void link(const std::string& name, const std::string& target) const {
    fs::create_directories((root_ / name).parent_path());
    fs::create_symlink(target, root_ / name);
  }

  static std::string weights() { return std::string(floats("", {2}, {10, 20}).raw_data->text()); }

  static std::string model_with(std::vector<Entry> entries) {
    return write_model(adder({.name = "w",
                              .data_type = 1,
                              .dims = {2},
                              .data_location = TensorProto::kExternal,
                              .external_data = std::move(entries)}));
  }

  Doubles answer(const std::string& name) const {
    const std::string path = root_ / name;
    return elements_of(
        run(import_model(map_file(path), path, {}, plan::ref_evaluator()).graph, {tensor_of({2}, {1, 2})})[0]);
  }

  testing::AssertionResult refuses(std::vector<Entry> entries, const Names& parts) const {
    write("model/model.onnx", model_with(std::move(entries)));
    return fails([&] { answer("model/model.onnx"); }, kInvalid, parts);
  }

  fs::path root_;
};

TEST_F(ExternalDataTest, IsReadAtAnyOffsetInASubfolder) {
  write("model.onnx", model_with({{"location", "weights/all.bin"}, {"offset", "3"}, {"length", "8"}}));
  write("weights/all.bin", "..." + weights() + "...");
  EXPECT_EQ(answer("model.onnx"), (Doubles{11, 22}));
}

TEST_F(ExternalDataTest, MayBeLinkedAlongWithTheModel) {
  write("blobs/first", model_with({{"location", "model.data"}}));
  write("blobs/second", weights());
  link("snapshots/main/model.onnx", "../../blobs/first");
  link("snapshots/main/model.data", "../../blobs/second");
  EXPECT_EQ(answer("snapshots/main/model.onnx"), (Doubles{11, 22}));
}

TEST_F(ExternalDataTest, StaysInsideTheFolder) {
  write("model_other/weights", weights());
  link("model/file", "../model_other/weights");
  link("model/folder", "../model_other");
  for (const std::string& location : Names{"../model_other/weights", "a/../../model_other/weights",
                                           root_ / "model_other/weights", "file", "folder/weights"}) {
    EXPECT_TRUE(refuses({{"location", location}}, {"\"w\"", location, "inside the model's folder"}));
  }
}

TEST_F(ExternalDataTest, MustBeThereAndWhole) {
  EXPECT_TRUE(refuses({{"location", "weights"}}, {"\"w\"", root_ / "model/weights"}));
  write("model/weights", weights());
  EXPECT_TRUE(refuses({{"location", "weights"}, {"offset", "3"}}, {"\"weights\"", "8 bytes", "5 were found"}));
  EXPECT_TRUE(refuses({{"location", "weights"}, {"offset", "18446744073709551615"}}, {"0 were found"}));
  EXPECT_TRUE(refuses({{"location", "weights"}, {"offset", "-4"}}, {"not a number"}));
  EXPECT_TRUE(refuses({{"location", "weights"}, {"length", "4"}}, {"8 bytes", "given as 4"}));
}

TEST_F(ExternalDataTest, NeedsAPath) {
  const Bytes model = bytes_of(model_with({{"location", "weights"}}));
  EXPECT_TRUE(
      fails([&] { import_model(model, "", {}, plan::ref_evaluator()); }, ErrorCode::invalid_argument, {"path"}));
}

}  // namespace
}  // namespace ingot::onnx
