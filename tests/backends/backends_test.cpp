// `--gtest_filter='*cuda*'` is the GPU suite, and '*sm_*' plans and compiles for GPUs that need not be there.
#include <gtest/gtest.h>

#include <algorithm>

#include "backends/harness.h"
#include "plan/backends.h"
#include "runtime/context.h"

namespace ingot::testing {
namespace {

struct Placed {
  std::string place;
  Case test;
  bool is_large = false;
};

void PrintTo(const Placed& placed, std::ostream* stream) { *stream << placed.place; }  // NOLINT: GoogleTest's name

std::string case_name(const ::testing::TestParamInfo<Placed>& info) { return info.param.test.name; }

/// Every `step`-th of the cases whose names have `prefix`.
auto cases_on(const std::string& place, const std::string& prefix = "", std::size_t step = 1) {
  std::vector<Placed> placed;
  std::size_t count = 0;
  for (const Case& test : all_cases()) {
    if (test.name.starts_with(prefix) && count++ % step == 0) placed.push_back({place, test});
  }
  return ::testing::ValuesIn(placed);
}

class PlacedCase : public ::testing::TestWithParam<Placed> {
 protected:
  void SetUp() override {
    if (const std::string absence = absence_of(GetParam().place); !absence.empty()) GTEST_SKIP() << absence;
  }
};

void expect_no_fallback(const runtime::Engine& engine, const Model& model) {
  if (model.has_no_stop && engine.device().description.find("sm_90a") != std::string::npos) {
    EXPECT_EQ(engine.plan().stages.size(), 1);
  }
  if (model.may_fall_back && engine.plan().backends.front()->device().name == "cpu") return;
  for (const plan::Fallback& fallback : engine.plan().fallbacks) {
    ADD_FAILURE() << fallback.node << " runs on " << fallback.device << ": " << fallback.reason;
  }
}

TEST(Difference, FindsOneWrongElementAmongMany) {
  const Model model(DType::float16);
  std::vector<double> values(1 << 18, 1);
  const Tensor expected = tensor_of_floats(DType::float16, {std::ssize(values)}, values);
  EXPECT_EQ(difference(model, expected, expected), "");
  values[77] = 1.5;
  EXPECT_NE(difference(model, tensor_of_floats(DType::float16, expected.shape(), values), expected), "");
  EXPECT_NE(difference(model, with_non_finite(expected), expected), "");
  EXPECT_NE(difference(model, expected, with_non_finite(expected)), "");
}

using EveryTactic = PlacedCase;

TEST_P(EveryTactic, AgreesWithTheInterpreter) {
  const Model model = GetParam().test.model();
  const auto runs = runs_of(model);
  for_each_tactic(GetParam().test, GetParam().place, [&](const runtime::Engine& engine, const std::string& forced) {
    expect_no_fallback(engine, model);
    const std::string fault = fault_in(engine, model, runs);
    EXPECT_TRUE(fault.empty()) << "forced: " << forced << "; " << fault;
  });
}

INSTANTIATE_TEST_SUITE_P(ref, EveryTactic, cases_on("ref"), case_name);
INSTANTIATE_TEST_SUITE_P(cpu, EveryTactic, cases_on("cpu"), case_name);
INSTANTIATE_TEST_SUITE_P(cuda, EveryTactic, cases_on("cuda"), case_name);

auto large_cases_on_cuda() {
  Cases cases;
  add_large_cases(cases);
  add_large_quantised_cases(cases);
  std::vector<Placed> placed;
  placed.reserve(cases.list.size());
  for (const Case& test : cases.list) placed.push_back({"cuda", test, true});
  return ::testing::ValuesIn(placed);
}

INSTANTIATE_TEST_SUITE_P(cuda_large, EveryTactic, large_cases_on_cuda(), case_name);

using RepeatedTactic = PlacedCase;

/// The case with its first result alone. A large one is summed over its rows in float64, where any change still shows.
Case with_small_result(const Case& test) {
  return {test.name, test.type, [define = test.define](Model& m) {
            define(m);
            ir::Values results;
            ir::Graph graph;
            graph.checks = m.graph.checks;
            for (const ir::Node* node : m.graph.nodes()) {
              ir::Values operands = node->inputs;
              for (ir::Value& operand : operands) operand = results[operand.id()];
              const ir::Node& copy = graph.append(node->op, operands);
              for (int index = 0; index < std::ssize(copy.results); ++index) results.push_back(copy.result(index));
            }
            ir::Value result = results[m.graph.outputs()[0].value.id()];
            if (result.size().usual() > 16384) {
              const ir::Value stored = graph.add(ir::op::Map{ir::Fn::identity, result.element()}, {result})[0];
              result = reduce(cast(stored, DType::float64), ir::Reduction::sum, ir::axes_from(0, result.rank() - 1));
            }
            graph.add_output("y", result);
            m.graph = std::move(graph);
          }};
}

/// The bytes of each of many runs that follow each other with no wait.
std::vector<std::string> results_of_runs(const runtime::Engine& engine, std::vector<Tensor> inputs, std::int64_t runs) {
  const auto context = engine.borrow_context();
  const Tensor like = context->run(inputs).front();
  for (Tensor& input : inputs) input = context->upload(input);
  const auto pitch = static_cast<std::int64_t>(like.bytes() / 256 + 1) * 256;
  const Tensor all = context->upload(Tensor(DType::uint8, {runs, pitch}));
  for (std::int64_t run = 0; run < runs; ++run) {
    context->enqueue(inputs, {Tensor(like.type(), like.shape(), all.data<char>() + run * pitch, all.location())},
                     context->stream());
  }
  const Tensor on_host = context->download(all);
  std::vector<std::string> results;
  results.reserve(runs);
  for (std::int64_t run = 0; run < runs; ++run) results.emplace_back(on_host.data<char>() + run * pitch, like.bytes());
  return results;
}

// A race between a kernel and the one that starts early after it shows only now and then.
TEST_P(RepeatedTactic, GivesTheSameBitsAThousandTimesWithAndWithoutOverlap) {
  constexpr std::int64_t kRuns = 1000;
  const Case test = with_small_result(GetParam().test);
  const Model model = test.model();
  const std::vector<Tensor> inputs = model.inputs_of_run(test.name.starts_with("block_packed") ? 1 : 0);
  for_each_tactic(test, GetParam().place, [&](const runtime::Engine& engine, const std::string& forced) {
    // The baseline of a large product takes milliseconds.
    if (forced == "generated plain" && GetParam().is_large) return;
    const auto serial = results_of_runs(*engine_for(test, GetParam().place, forcing(forced), false), inputs, kRuns);
    const auto overlapped = results_of_runs(engine, inputs, kRuns);
    EXPECT_EQ(std::count(serial.begin(), serial.end(), serial[0]), kRuns) << "forced: " << forced;
    EXPECT_EQ(std::count(overlapped.begin(), overlapped.end(), serial[0]), kRuns) << "forced: " << forced;
  });
}

/// Whole layers, and a case for each kernel that is in none of them.
auto repeated_cases() {
  constexpr std::array kPrefixes{"block_",
                                 "append_float16",
                                 "boxes_in_many",
                                 "top_k_long",
                                 "top_k_of_few_among_many_float32",
                                 "counted_product",
                                 "counted_indices",
                                 "true_positions",
                                 "cumulative_long_float32",
                                 "recurrent_last"};
  std::vector<Placed> placed;
  for (const Case& test : all_cases()) {
    const auto matches = [&](const char* prefix) { return test.name.starts_with(prefix); };
    if (std::any_of(kPrefixes.begin(), kPrefixes.end(), matches)) placed.push_back({"cuda", test});
  }
  return ::testing::ValuesIn(placed);
}

INSTANTIATE_TEST_SUITE_P(cuda, RepeatedTactic, repeated_cases(), case_name);
INSTANTIATE_TEST_SUITE_P(cuda_large, RepeatedTactic, large_cases_on_cuda(), case_name);

using TunedTactic = PlacedCase;

TEST_P(TunedTactic, AgreesWithTheInterpreter) {
  const Model model = GetParam().test.model();
  EXPECT_EQ(fault_in(*engine_for(GetParam().test, GetParam().place), model, runs_of(model)), "");
}

INSTANTIATE_TEST_SUITE_P(cpu, TunedTactic, cases_on("cpu", "block_"), case_name);
INSTANTIATE_TEST_SUITE_P(cuda, TunedTactic, cases_on("cuda", "block_"), case_name);

using Target = PlacedCase;

TEST_P(Target, Compiles) {
  const Model model = GetParam().test.model();
  for_each_tactic(GetParam().test, GetParam().place, [&](const runtime::Engine& engine, const std::string& forced) {
    expect_no_fallback(engine, model);
    for (const auto& kernel : engine.plan().kernels) EXPECT_NE(kernel->tactic, nullptr) << "forced: " << forced;
  });
}

INSTANTIATE_TEST_SUITE_P(sm_90a, Target, cases_on("sm_90a"), case_name);
INSTANTIATE_TEST_SUITE_P(sm_86, Target, cases_on("sm_86", "", 11), case_name);
INSTANTIATE_TEST_SUITE_P(sm_75, Target, cases_on("sm_75", "", 13), case_name);

class Device : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (const std::string absence = absence_of(GetParam()); !absence.empty()) GTEST_SKIP() << absence;
  }
};

/// The last input of the case holds indices into an axis of 10.
void expect_bad_indices_to_fail_one_run(const Case& test, const std::string& device) {
  const auto engine = engine_for(test, device);
  const Model model = test.model();
  const auto runs = runs_of(model);
  for (const std::int64_t bad : {std::int64_t{10}, std::int64_t{-11}, std::int64_t{1} << 40}) {
    const std::vector<Tensor> inputs = model.inputs_of_run(0);
    inputs.back().data<std::int64_t>()[50] = bad;
    try {
      engine->borrow_context()->run(inputs);
      ADD_FAILURE() << "index " << bad << " was accepted";
    } catch (const Error& error) {
      EXPECT_EQ(error.code(), ErrorCode::invalid_argument) << error.what();
    }
    EXPECT_EQ(fault_in(*engine, model, runs), "");
  }
}

TEST_P(Device, AnIndexOutOfRangeIsAnErrorOfThatRunAlone) {
  const Case test{.define = [](Model& m) { m.output(gather(m.weight({10, 4096}), {m.indices({64}, 10)}, 0) * 2); }};
  expect_bad_indices_to_fail_one_run(test, GetParam());
}

TEST_P(Device, AScatterOutOfRangeIsAnErrorOfThatRunAlone) {
  for (const ir::Fn combine : {ir::Fn::identity, ir::Fn::max}) {
    const Case test{.define = [combine](Model& m) {
      const ir::Value data = m.input({64, 10});
      const ir::Value updates = m.input({64});
      m.output(scatter(data, updates, {iota(m.graph, 64), m.indices({64}, 10)}, {.combine = combine}));
    }};
    expect_bad_indices_to_fail_one_run(test, GetParam());
  }
}

INSTANTIATE_TEST_SUITE_P(On, Device, ::testing::Values("ref", "cpu", "cuda"),
                         [](const auto& device) { return device.param; });

}  // namespace
}  // namespace ingot::testing
