// The graph's structure, functions, branches and refusals.
#include "onnx/functions.h"
#include "onnx/models.h"
#include "onnx/registry.h"
#include "plan/backends.h"

namespace ingot::onnx {
namespace {

constexpr ErrorCode kInvalid = ErrorCode::invalid_model;
constexpr ErrorCode kUnsupported = ErrorCode::unsupported;

Model on_pair(std::vector<NodeProto> nodes, std::vector<TensorProto> initializers = {}) {
  return model_of({tensor_info("x", {"2"})}, std::move(nodes), std::move(initializers));
}

Doubles answer(const Model& model) { return elements_of(run(imported(model), {tensor_of({2}, {-4, 3})})[0]); }

NodeProto call(std::string function, Names inputs, Names outputs, std::vector<AttributeProto> attributes = {}) {
  return {std::move(function), std::move(inputs), std::move(outputs), std::move(attributes), "call", "local"};
}

FunctionProto function_of(std::string name, Names inputs, std::vector<NodeProto> nodes) {
  return {.name = std::move(name),
          .domain = "local",
          .inputs = std::move(inputs),
          .outputs = {"y"},
          .nodes = std::move(nodes)};
}

TEST(Import, SortsTheNodes) {
  EXPECT_EQ(answer(on_pair({{"Neg", {"r"}, {"y"}}, {"Abs", {"x"}, {"r"}}})), (Doubles{-4, -3}));
}

TEST(Import, TakesALongChainInReverseOrder) {
  constexpr int kLength = 20000;
  std::vector<NodeProto> nodes{{"Neg", {std::to_string(kLength)}, {"y"}}};
  for (int i = kLength; i > 0; --i) {
    nodes.push_back({"Identity", {i > 1 ? std::to_string(i - 1) : "x"}, {std::to_string(i)}});
  }
  EXPECT_EQ(answer(on_pair(nodes)), (Doubles{4, -3}));
}

TEST(Import, RefusesABrokenGraph) {
  EXPECT_TRUE(is_refused(on_pair({{"Add", {"x", "y"}, {"s"}, {}, "add"}, {"Relu", {"s"}, {"y"}, {}, "relu"}}), kInvalid,
                         {"cycle", "\"add\"", "\"relu\""}));
  EXPECT_TRUE(is_refused(on_pair({{"Add", {"x", "bias"}, {"y"}, {}, "add"}}), kInvalid,
                         {"model.onnx: node \"add\" (Add): ", "\"bias\"", "invalid"}));
  EXPECT_TRUE(is_refused(on_pair({{"Abs", {"x"}, {"y"}}, {"Neg", {"x"}, {"y"}}}), kInvalid, {"\"y\" is already"}));
  EXPECT_TRUE(is_refused(on_pair({{"Abs", {"x"}, {"y"}}}, {floats("y", {}, {1})}), kInvalid, {"\"y\" is already"}));
  EXPECT_TRUE(is_refused(on_pair({}), kInvalid, {"output \"y\""}));
}

TEST(Import, RefusesABrokenNode) {
  EXPECT_TRUE(is_refused(on_pair({{"Add", {"x"}, {"y"}}}), kInvalid, {"input 1"}));
  EXPECT_TRUE(is_refused(on_pair({{"Abs", {"x"}, {"first", "y"}}}), kInvalid, {"output \"y\""}));
  EXPECT_TRUE(is_refused(on_pair({{"Concat", {"x"}, {"y"}}}), kInvalid, {"axis is required"}));
  EXPECT_TRUE(is_refused(on_pair({{"Softmax", {"x"}, {"y"}, {real_attribute("axis", 1)}}}), kInvalid, {"wrong type"}));
  EXPECT_TRUE(is_refused(on_pair({{"Softmax", {"x"}, {"y"}, {integer_attribute("axis", 1)}}}), kInvalid, {"axis 1"}));
  EXPECT_TRUE(is_refused(on_pair({{"MatMul", {"x", "w"}, {"y"}, {}, "fc"}}, {floats("w", {3, 1}, {1, 2, 3})}), kInvalid,
                         {"model.onnx: node \"fc\" (MatMul): ", "[2]", "[3, 1]"}));
}

TEST(Import, TakesInputsWithInitializersAsConstants) {
  Model model = on_pair({{"Add", {"x", "w"}, {"y"}}}, {floats("w", {}, {10})});
  model.ir_version = 3;
  model.graph->inputs.insert(model.graph->inputs.begin(), tensor_info("w", {}));
  EXPECT_EQ(answer(model), (Doubles{6, 13}));
}

TEST(Import, GivesOutputsThatAreInputsOrConstantsOrRepeated) {
  Model model = on_pair({{"Neg", {"x"}, {"y"}}, {"Identity", {"y"}, {"z"}}}, {floats("w", {}, {10})});
  model.graph->outputs = {{"x"}, {"w"}, {"y"}, {"z"}, {"y"}};
  const ir::Graph graph = imported(model);
  const std::vector<Tensor> results = run(graph, {tensor_of({2}, {1, 2})});
  const std::vector<Doubles> expected{{1, 2}, {10}, {-1, -2}, {-1, -2}, {-1, -2}};
  ASSERT_EQ(results.size(), expected.size());
  for (std::size_t i = 0; i < expected.size(); ++i) {
    EXPECT_EQ(graph.outputs()[i].name, model.graph->outputs[i].name);
    EXPECT_EQ(elements_of(results[i]), expected[i]);
  }
}

TEST(Import, PassesOverWhatNoOutputNeeds) {
  EXPECT_EQ(
      answer(on_pair({{"Unheard", {"x"}, {"unused"}}, {"Abs", {"x"}, {"y"}}}, {{.name = "text", .data_type = 8}})),
      (Doubles{4, 3}));
}

TEST(Import, RemembersSourcesAndMetadata) {
  Model model = on_pair({{"Abs", {"x"}, {"a"}}, {"Neg", {"a"}, {"y"}, {}, "negate"}});
  model.metadata = {{"labels", "cat,dog"}};
  const Imported result = import_model(model, "", {}, plan::ref_evaluator());
  const ir::Node& last = result.graph.outputs()[0].value.node();
  EXPECT_EQ(result.graph.describe(last.origins), "node \"negate\" (Neg)");
  EXPECT_EQ(result.graph.describe(last.inputs[0].node().origins), "node \"a\" (Abs)");
  EXPECT_EQ(result.metadata.at("labels"), "cat,dog");
}

TEST(Import, ListsAllThatIsUnsupportedAtOnce) {
  const Model model = model_of({tensor_info("x", {"2"}), tensor_info("matrix", {"300", "300"}),
                                tensor_info("wave", {"1"}, static_cast<DType>(14))},
                               {{"Fancy", {"x"}, {"a"}, {}, "first", "com.example"},
                                {"Relu", {"a"}, {"b"}, {}, "fine"},
                                {"Fancy", {"b"}, {"c"}, {}, "second", "com.example"},
                                {"Det", {"matrix"}, {"d"}, {}, "det"},
                                {"Unheard", {"c", "d"}, {"y"}, {}, "last"}});
  EXPECT_TRUE(
      is_refused(model, kUnsupported,
                 {"nodes \"first\", \"second\" (Fancy)", "com.example", "node \"det\" (Det)", "node \"last\" (Unheard)",
                  "ai.onnx", "input \"wave\": the element type complex64", "unsupported"}));
  EXPECT_FALSE(is_refused(model, kUnsupported, {"fine"}));
}

TEST(Import, HoldsToTheOpsetsThatItKnows) {
  Model model = on_pair({{"Relu", {"x"}, {"y"}}});
  for (std::int64_t opset = 7; opset <= kNewestOpset; ++opset) {
    model.opsets[0].version = opset;
    EXPECT_EQ(answer(model), (Doubles{0, 3}));
  }
  model.opsets[0].version = 99;
  EXPECT_TRUE(is_refused(model, kUnsupported, {"opset 99", std::to_string(kNewestOpset)}));
  model.opsets[0].version = 5;
  EXPECT_TRUE(is_refused(model, kUnsupported, {"Relu", "opset 5"}));
}

TEST(Import, RefusesAnAbsurdTensorWithoutMakingIt) {
  EXPECT_TRUE(
      is_refused(model_of({}, {{"ConstantOfShape", {"shape"}, {"y"}, {}, "fill"}}, {ints("shape", {200000, 200000})}),
                 kUnsupported, {"\"fill\"", "160 GB", "128 GB"}));
  EXPECT_TRUE(
      is_refused(model_of({tensor_info("y", {"200000", "200000"})}, {}), kUnsupported, {"input \"y\"", "160 GB"}));
}

TEST(Registry, NamesEachOperatorOnce) {
  for (const Operator& listed : all_operators()) {
    EXPECT_EQ(&find_operator(listed.domain, listed.name, kNewestOpset), &listed) << listed.name;
  }
}

TEST(Functions, AreInlinedWithTheirArguments) {
  FunctionProto leaky =
      function_of("Leaky", {"x"}, {{"LeakyRelu", {"x"}, {"y"}, {{.name = "alpha", .reference = "slope"}}}});
  leaky.defaults = {real_attribute("slope", 0.5)};
  const FunctionProto twice = function_of(
      "Twice", {"x"},
      {call("Leaky", {"x"}, {"once"}, {{.name = "slope", .reference = "first"}}), call("Leaky", {"once"}, {"y"})});
  Model model = on_pair({call("Twice", {"x"}, {"y"}, {real_attribute("first", 0.25)})});
  model.functions = {twice, leaky};
  EXPECT_EQ(answer(model), (Doubles{-0.5, 3}));
  model.graph->nodes[0].attributes.clear();
  EXPECT_EQ(answer(model), (Doubles{-1, 3}));
}

TEST(Functions, MayHaveInputsLeftOut) {
  Model model =
      on_pair({call("Limit", {"x", "", "most"}, {"a"}), call("Limit", {"a"}, {"y"})}, {floats("most", {}, {1})});
  model.functions = {function_of("Limit", {"x", "low", "high"}, {{"Clip", {"x", "low", "high"}, {"y"}}})};
  EXPECT_EQ(answer(model), (Doubles{-4, 1}));
}

TEST(Functions, NameTheCallInARefusal) {
  Model model = on_pair({call("Outer", {"x"}, {"y"})});
  model.functions = {function_of("Outer", {"x"}, {{"Unheard", {"x"}, {"y"}, {}, "inner"}})};
  EXPECT_TRUE(is_refused(model, kUnsupported, {"node \"call/inner\" (Unheard)"}));
}

TEST(Functions, MayNotRecurseOrExplode) {
  Model model = on_pair({call("0", {"x"}, {"y"})});
  model.functions = {function_of("0", {"x"}, {call("0", {"x"}, {"y"})})};
  EXPECT_TRUE(is_refused(model, kInvalid, {"calls itself"}));
  model.functions.clear();
  for (int level = 0; level < 40; ++level) {
    const std::string next = std::to_string(level + 1);
    model.functions.push_back(
        function_of(std::to_string(level), {"x"}, {call(next, {"x"}, {"a"}), call(next, {"a"}, {"y"})}));
  }
  EXPECT_TRUE(is_refused(model, kUnsupported, {std::to_string(kMaxNodes)}));
}

/// y = size(x) == 2 ? -abs(x) + 1 : something unsupported
Model branching(const std::string& length) {
  GraphProto then_branch = graph_of({{"Sub", {"one", "later"}, {"result"}}}, {"result"});
  then_branch.initializers = {floats("one", {}, {1})};
  const GraphProto else_branch = graph_of({{"Unheard", {"x"}, {"result"}}}, {"result"});
  return model_of({tensor_info("x", {length})},
                  {{"Shape", {"x"}, {"shape"}},
                   {"Equal", {"shape", "two"}, {"condition"}},
                   {"If",
                    {"condition"},
                    {"y"},
                    {graph_attribute("then_branch", then_branch), graph_attribute("else_branch", else_branch)}},
                   {"Abs", {"x"}, {"later"}}},
                  {ints("two", {2})});
}

TEST(Branches, AreInlinedWhenTheConditionIsKnown) {
  EXPECT_EQ(answer(branching("2")), (Doubles{-3, -2}));
  EXPECT_TRUE(is_refused(branching("3"), kUnsupported, {"Unheard"}));
  EXPECT_TRUE(is_refused(branching("n"), kUnsupported, {"Unheard"}));
  EXPECT_EQ(result_shape(imported(branching("n"), {{"n", "2"}})), "[2]");
}

}  // namespace
}  // namespace ingot::onnx
