// The C ABI, through its header and the shared library alone.
#include <gmock/gmock.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <deque>
#include <filesystem>
#include <fstream>
#include <memory>

#include <ingot/ingot_c.h>

namespace {

using Floats = std::vector<float>;
using Names = std::vector<const char*>;
using testing::ElementsAre;
using testing::HasSubstr;

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

ingot_tensor floats(Floats& values, std::int64_t rows) {
  return {.data = values.data(), .type = INGOT_FLOAT32, .rank = 2, .shape = {rows, 2}};
}

void ok(ingot_status status) { EXPECT_EQ(status, INGOT_OK) << ingot_last_error(); }

void refused(ingot_status status, ingot_status expected, const char* text) {
  EXPECT_EQ(status, expected);
  EXPECT_THAT(ingot_last_error(), HasSubstr(text));
}

/// y[batch, 2] = leaky_relu(x * [10, 20], 0.5), and `found` = NonZero(x).
class CAbi : public testing::Test {
 protected:
  CAbi() {
    ingot_options* new_options = nullptr;
    ok(ingot_options_create(&new_options));
    options.reset(new_options);
    ok(ingot_options_set(options.get(), "device", "ref"));

    ingot_network* new_network = nullptr;
    ok(ingot_network_create(21, &new_network));
    network.reset(new_network);
    Floats factors{10, 20};
    float alpha = 0.5;
    const ingot_tensor type{.type = INGOT_FLOAT32, .rank = 2, .shape = {-1, 2}};
    const ingot_tensor constant = floats(factors, 1);
    const ingot_attribute slope{"alpha", {.data = &alpha, .type = INGOT_FLOAT32}};
    ok(ingot_network_add_input(new_network, "x", &type, Names{"batch", nullptr}.data()));
    ok(ingot_network_add_constant(new_network, "factors", &constant));
    factors = {0, 0};
    ok(add("Mul", {"x", "factors"}, "scaled"));
    ok(add("LeakyRelu", {"scaled"}, "y", &slope));
    ok(add("NonZero", {"x"}, "found"));
    for (const char* name : {"y", "found"}) ok(ingot_network_add_output(new_network, name));
  }

  ingot_status add(const char* op, Names inputs, const char* output, const ingot_attribute* attribute = nullptr) const {
    inputs.push_back(nullptr);
    return ingot_network_add_node(network.get(), op, inputs.data(), Names{output, nullptr}.data(), attribute,
                                  attribute != nullptr ? 1 : 0);
  }

  Owned<ingot_engine> build() const {
    ingot_engine* engine = nullptr;
    ok(ingot_build_network(network.get(), options.get(), &engine));
    return {engine, ingot_engine_free};
  }

  Owned<ingot_context> context_of(const Owned<ingot_engine>& engine) {
    ingot_context* context = nullptr;
    ok(ingot_context_create(engine.get(), &context));
    const ingot_tensor input = floats(x, 2);
    ok(ingot_context_set_input(context, "x", &input));
    return {context, ingot_context_free};
  }

  static void expect_answer(const Owned<ingot_context>& context) {
    ok(ingot_context_run(context.get()));
    ingot_tensor y{};
    ASSERT_EQ(ingot_context_get_output(context.get(), "y", &y), INGOT_OK);
    EXPECT_THAT(Floats(static_cast<float*>(y.data), static_cast<float*>(y.data) + 4), ElementsAre(10, 0, -15, 80));
  }

  Floats x{1, 0, -3, 4};
  Owned<ingot_options> options{nullptr, ingot_options_free};
  Owned<ingot_network> network{nullptr, ingot_network_free};
};

TEST_F(CAbi, AContextOutlivesItsEngine) { expect_answer(context_of(build())); }

TEST_F(CAbi, DescribesAnEngine) {
  const auto engine = build();
  EXPECT_STREQ(ingot_engine_device(engine.get()), "ref");
  EXPECT_EQ(ingot_engine_input_count(engine.get()), 1U);
  EXPECT_EQ(ingot_engine_output_count(engine.get()), 2U);
  const char* name = nullptr;
  ingot_tensor type{};
  ok(ingot_engine_output(engine.get(), 1, &name, &type));
  EXPECT_STREQ(name, "found");
  EXPECT_THAT((std::array<std::int64_t, 4>{type.type, type.rank, type.shape[0], type.shape[1]}),
              ElementsAre(INGOT_INT64, 2, 2, -1));
  refused(ingot_engine_input(engine.get(), 1, &name, &type), INGOT_INVALID_ARGUMENT, "only 1");
}

TEST_F(CAbi, WritesIntoBuffersAndAsksTheAllocatorForTheRest) {
  const auto context = context_of(build());
  Floats y(4);
  const ingot_tensor buffer = floats(y, 2);
  ok(ingot_context_set_output(context.get(), "y", &buffer));
  using Given = std::deque<std::vector<std::int64_t>>;
  Given given;
  const auto allocate = [](void* user, const char* name, std::size_t bytes, ingot_tensor* output) {
    EXPECT_STREQ(name, "found");
    output->data = static_cast<Given*>(user)->emplace_back(bytes / sizeof(std::int64_t)).data();
  };
  ok(ingot_context_set_allocator(context.get(), allocate, &given));
  ok(ingot_context_enqueue(context.get(), nullptr));
  ok(ingot_context_wait(context.get()));
  EXPECT_THAT(y, ElementsAre(10, 0, -15, 80));
  std::ranges::fill(x, 0);
  ok(ingot_context_run(context.get()));
  EXPECT_THAT(given, ElementsAre(ElementsAre(0, 1, 1, 0, 0, 1), ElementsAre()));
}

TEST_F(CAbi, AFailedRunLeavesNoOutputsAndTheContextGoesOn) {
  const auto context = context_of(build());
  expect_answer(context);
  ok(ingot_context_set_allocator(context.get(), [](void*, const char*, std::size_t, ingot_tensor*) {}, nullptr));
  refused(ingot_context_run(context.get()), INGOT_OUT_OF_MEMORY, "the allocator gave no memory");
  ingot_tensor y{};
  refused(ingot_context_get_output(context.get(), "y", &y), INGOT_INVALID_ARGUMENT, "no outputs");
  ok(ingot_context_set_allocator(context.get(), nullptr, nullptr));
  expect_answer(context);
}

TEST_F(CAbi, RefusesWrongTensors) {
  const auto context = context_of(build());
  const ingot_tensor good = floats(x, 2);
  const auto set = [&](const auto& change) {
    ingot_tensor tensor = good;
    change(tensor);
    return ingot_context_set_input(context.get(), "x", &tensor);
  };
  refused(ingot_context_set_input(context.get(), "z", &good), INGOT_INVALID_ARGUMENT, R"(no input "z"; it has "x")");
  refused(set([](auto& tensor) { tensor.data = nullptr; }), INGOT_INVALID_ARGUMENT, "data is NULL");
  refused(set([](auto& tensor) { tensor.rank = 17; }), INGOT_INVALID_ARGUMENT, "rank 17");
  refused(set([](auto& tensor) { tensor.type = 0; }), INGOT_INVALID_ARGUMENT, "type 0");
  refused(set([](auto& tensor) { tensor.shape[0] = -1; }), INGOT_INVALID_ARGUMENT, "actual sizes");
  refused(set([](auto& tensor) { tensor.on_gpu = 1; }), INGOT_INVALID_ARGUMENT, "on a GPU");
  refused(ingot_context_run(context.get()), INGOT_INVALID_ARGUMENT, R"("x")");

  ok(ingot_context_set_input(context.get(), "x", &good));
  Floats small(2);
  const ingot_tensor buffer = floats(small, 1);
  ok(ingot_context_set_output(context.get(), "y", &buffer));
  refused(ingot_context_run(context.get()), INGOT_INVALID_ARGUMENT, "it must be float32[2, 2]");
}

TEST_F(CAbi, RefusesWrongOptionsAndNetworks) {
  refused(ingot_options_set(options.get(), "speed", "high"), INGOT_INVALID_ARGUMENT, "choose from device, precision");
  refused(ingot_options_set(options.get(), "workspace", "lots"), INGOT_INVALID_ARGUMENT, "500MB");
  refused(ingot_options_set(nullptr, "device", "cpu"), INGOT_INVALID_ARGUMENT, "`options` is NULL");
  refused(add("Relu", {"nothing"}, "z"), INGOT_INVALID_ARGUMENT, R"(no value "nothing")");
  refused(add("Relu", {"x"}, "y"), INGOT_INVALID_ARGUMENT, R"(a value "y" already)");
  ok(add("com.example::Sharpen", {"x"}, "z"));
  ok(ingot_network_add_output(network.get(), "z"));
  ingot_engine* engine = nullptr;
  refused(ingot_build_network(network.get(), options.get(), &engine), INGOT_UNSUPPORTED, "Sharpen");
  refused(ingot_build_memory("text", 4, options.get(), &engine), INGOT_INVALID_MODEL, "ONNX");
  EXPECT_EQ(engine, nullptr);
}

TEST_F(CAbi, SavesLoadsAndLogs) {
  std::vector<std::int32_t> levels;
  const auto log = [](void* user, std::int32_t level, const char* /*message*/) {
    static_cast<std::vector<std::int32_t>*>(user)->push_back(level);
  };
  ok(ingot_options_set_log(options.get(), log, &levels));
  const std::string path = testing::TempDir() + "c_abi_" + std::to_string(getpid()) + ".ingot";
  ok(ingot_engine_save(build().get(), path.c_str()));
  EXPECT_THAT(levels, testing::Contains(INGOT_LOG_PROGRESS));

  ok(ingot_options_set(options.get(), "strict", "true"));
  ingot_engine* engine = nullptr;
  ok(ingot_load(path.c_str(), options.get(), &engine));
  expect_answer(context_of({engine, ingot_engine_free}));

  std::ifstream file(path, std::ios::binary);
  const std::string misaligned = " " + std::string(std::istreambuf_iterator<char>(file), {});
  ok(ingot_load_memory(misaligned.data() + 1, misaligned.size() - 1, options.get(), &engine));
  expect_answer(context_of({engine, ingot_engine_free}));

  ok(ingot_options_set(options.get(), "shape", "batch=4"));
  refused(ingot_load(path.c_str(), options.get(), &engine), INGOT_INVALID_ARGUMENT, "leave the option shape out");
  std::filesystem::remove(path);
}

}  // namespace
