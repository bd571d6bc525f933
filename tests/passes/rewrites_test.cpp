#include <limits>

#include "base/support.h"
#include "passes/fixture.h"

namespace ingot::passes {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

constexpr double kLowest = std::numeric_limits<float>::lowest();

Value convolve(Value x, Value weights, const op::Conv& options = {}) {
  return to_channels_first(conv(to_channels_last(x), to_channels_last(weights), options));
}

Value mean(Value x) { return reduce(x, Reduction::mean, {-1}); }

TEST_F(Passes, ConstantsFoldAndWhatIsDeadOrRepeatedGoes) {
  const Value x = in({batch, 3});
  exp(x);
  EXPECT_EQ(optimised({(x * sqrt(abs(weight({3}))) + 0) * 1, -(-abs(x)) + abs(x)}), "mul abs add");
}

TEST_F(Passes, AConstantThatWouldGrowLargeIsNotFolded) {
  graph.add_output("y", weight({4096, 1}) + weight({1, 4096}));
  EXPECT_NE(optimise(graph, Precision::fp32, plan::ref_evaluator(), Log()).graph.outputs()[0].value.as<op::Map>(),
            nullptr);
}

TEST_F(Passes, AMaskIsComputedBeforeItIsRepeated) {
  const Value mask = broadcast_to(in({batch, 1, length}, DType::boolean), {batch, length, length});
  const Value all = less_equal(0, reshape(iota(graph, length), {1, length, 1}));
  EXPECT_EQ(optimised({select(map(Fn::bit_and, {all, mask}), 0, kLowest)}), "select Broadcast");
  EXPECT_EQ(only<op::Map>().results[0].shape, (Shape{batch, 1, length}));
}

TEST_F(Passes, AGatherOfOneKnownElementIsAView) {
  const Value x = in({batch, 5, 3});
  const auto at = [&](std::int64_t axis, double index) {
    return gather(x, {ir::scalar(graph, DType::int64, index)}, axis);
  };
  EXPECT_EQ(optimised({at(1, 4), at(2, -3), at(0, 1)}), "Slice Slice Gather");
}

TEST_F(Passes, AProductOfFlattenedRowsGetsTheirAxesBack) {
  const Value x = in({batch, length, 6});
  const Value flat = matmul(reshape(x, {batch * length, 6}), weight({6, 6})) + weight({6});
  EXPECT_EQ(optimised({reshape(flat, x.shape()) + x}), "MatMul add add");
  EXPECT_EQ(only<op::MatMul>().results[0].shape, x.shape());
}

TEST_F(Passes, ARoundingCastStays) {
  const Value x = in({4});
  EXPECT_EQ(optimised({cast(cast(x, DType::float16), DType::float32), cast(cast(x, DType::float64), DType::float32)}),
            "cast cast");
}

TEST_F(Passes, BatchNormGoesIntoTheWeightsAndTransposesCancel) {
  const auto layer = [&](Value x) {
    return max(convolve(x, weight({8, 8, 1, 1})) * weight({8, 1, 1}) + weight({8, 1, 1}), 0);
  };
  const Value first = layer(in({batch, 8, 4, 4}));
  const Value pooled = reduce(concat({layer(first) + first, first}, 1), Reduction::mean, {2, 3});
  EXPECT_EQ(optimised({reshape(pooled, {batch, 16})}), "Transpose Conv add max Conv add max add Concat Reduce");
}

TEST_F(Passes, AScaleStaysOutOfAProductThatOthersRead) {
  const Value product = matmul(in({2, 4}), weight({4, 4}));
  EXPECT_EQ(optimised({product * weight({4}), product}), "MatMul mul");
}

TEST_F(Passes, EvenPaddingJoinsItsConvolution) {
  const Value x = in({1, 8, 5, 5});
  EXPECT_EQ(optimised({convolve(pad(convolve(x, weight({8, 8, 1, 1})), {0, 0, 1, 1}, {0, 0, 1, 1}, 0.0),
                                weight({8, 8, 3, 3}))}),
            "Transpose Conv Conv Transpose");
}

TEST_F(Passes, PatchesAreRowsOfAProduct) {
  const Value patches = convolve(in({batch, 3, 8, 12}), weight({16, 3, 4, 4}), {.window = {.strides = {4, 4}}});
  EXPECT_EQ(optimised({transpose(reshape(patches, {batch, 16, 6}), {0, 2, 1})}), "Transpose Transpose MatMul");
}

TEST_F(Passes, GeluIsFoundInAnyOrder) {
  const auto gate = [](Value x) { return map(Fn::erf, {x / 1.4142135381698608}) + 1; };
  const Value a = in({7});
  const Value b = in({7});
  const Value c = in({7});
  const Value cubic = (c + map(Fn::pow, {c, 3}) * 0.044715) * 0.7978845608;
  EXPECT_EQ(optimised({a * gate(a) * 0.5, b * (0.5 * gate(b)), 0.5 * c * (1 + map(Fn::tanh, {cubic})),
                       map(Fn::sigmoid, {a}) * a}),
            "gelu gelu gelu_tanh silu");
}

TEST_F(Passes, AGeluWithAnotherConstantIsLeftWithARemark) {
  const Value x = in({7});
  EXPECT_EQ(optimised({x * (map(Fn::erf, {x * 0.7}) + 1)}), "mul erf add mul");
  EXPECT_THAT(result.remarks, ElementsAre(HasSubstr("not taken for a GELU")));
}

TEST_F(Passes, NormsAndSoftmaxAreFound) {
  const Value x = in({batch, 8});
  const Value centred = x - mean(x);
  const Value powers = exp(x - reduce(x, Reduction::max, {1}));
  EXPECT_EQ(
      optimised({centred / sqrt(mean(map(Fn::pow, {centred, 2})) + 1e-5),
                 weight({8}) * (x * (1 / sqrt(mean(x * x) + 1e-6))), powers / reduce(powers, Reduction::sum, {1})}),
      "Norm Norm mul Softmax");
}

class Attending : public Passes {
 protected:
  Value heads(Value x, std::int64_t count = 4) {
    const Value projected = matmul(x, weight({8, count * 2})) * 0.3 + weight({count * 2});
    return transpose(reshape(projected, {batch, length, count, 2}), {0, 2, 1, 3});
  }
  static Value flipped(Value k) { return transpose(k, {0, 1, 3, 2}); }
  Value joined(Value y) { return reshape(transpose(y, {0, 2, 1, 3}), {batch, length, 8}); }

  const Value x = in({batch, length, 8});
};

TEST_F(Attending, AsPyTorchExportsIt) {
  const Value q = heads(x) * 0.84;
  const Value merged = transpose(reshape(heads(x), {batch * 4, length, 2}), {0, 2, 1});
  const Value k = reshape(merged, {batch, 4, 2, length}) * 0.84;
  const Value mask = broadcast_to(in({batch, 1, 1, length}, DType::boolean), {batch, 1, length, length});
  const Value weights = softmax(matmul(q, k) + select(mask, 0, kLowest), {.axes = {3}});
  EXPECT_EQ(optimised({joined(matmul(select(map(Fn::is_nan, {weights}), 0, weights), heads(x)))}),
            "MatMul add Slice Slice select Slice Attention");
  EXPECT_EQ(only<op::Attention>().inputs[3].shape(), (Shape{batch, 1, 1, length}));
  EXPECT_TRUE(only<op::Attention>().as<op::Attention>()->zero_masked_rows);
}

TEST_F(Attending, WithSharedHeadsAndAMaskThatReplacesScores) {
  const auto repeated = [&](Value y) {
    return reshape(broadcast_to(reshape(y, {batch, 2, 1, length, 2}), {batch, 2, 2, length, 2}), {batch, 4, length, 2});
  };
  const Value scores = matmul(heads(x), flipped(repeated(heads(x, 2)))) / 1.5 + weight({4, 1, 1});
  const Value masked = select(in({length, length}, DType::boolean), kLowest, scores);
  EXPECT_THAT(optimised({matmul(softmax(masked, {.axes = {3}}), repeated(heads(x, 2)))}), HasSubstr("Attention"));
  EXPECT_EQ(only<op::Attention>().inputs[1].dim(2), 2);
}

TEST_F(Attending, WithBatchAndHeadsMergedExceptAtTheBias) {
  const auto merged = [&] { return reshape(heads(x), {batch * 4, length, 2}); };
  const Value scores = matmul(merged(), transpose(merged(), {0, 2, 1}));
  const Value biased = reshape(scores, {batch, 4, length, length}) + in({batch, 1, 1, length});
  const Value y = matmul(softmax(reshape(biased, scores.shape()), {.axes = {2}}), merged());
  EXPECT_EQ(optimised({joined(reshape(y, {batch, 4, length, 2}))}), "MatMul add Slice Slice Slice Attention");
}

TEST_F(Attending, WithAMaskWhoseLengthIsAnotherExpression) {
  const Value mask = in({batch, 1, 1, min(length, 1000)});
  const Value weights = softmax(matmul(heads(x), flipped(heads(x))) + mask, {.axes = {3}});
  EXPECT_THAT(optimised({joined(matmul(weights, heads(x)))}), HasSubstr("Attention"));
}

TEST_F(Attending, NotWhereItsWeightsAreWantedToo) {
  const Value weights = softmax(matmul(heads(x), flipped(heads(x))), {.axes = {3}});
  EXPECT_THAT(optimised({matmul(weights, heads(x)), weights}), HasSubstr("Softmax"));
  EXPECT_THAT(result.remarks, ElementsAre(HasSubstr("something else reads its weights")));
}

TEST_F(Passes, AMaskThatFloat64CanSeeThroughIsNotABias) {
  const auto operand = [&] { return in({2, 4, 4}, DType::float64); };
  const Value masked = select(in({2, 4, 1}, DType::boolean), -1e13, matmul(operand(), operand()));
  EXPECT_THAT(optimised({matmul(softmax(masked, {.axes = {2}}), operand())}), HasSubstr("Softmax"));
}

TEST_F(Passes, ProductsWithTailsAreNotMerged) {
  const Value x = in({batch, 8});
  EXPECT_EQ(optimised({max(matmul(x, weight({8, 8})), 0), max(matmul(x, weight({8, 4})), 0)}), "MatMul max MatMul max");
}

TEST_F(Passes, Float16StartsAtAProductAndEndsAtTheOutputs) {
  const Value y = max(matmul(in({batch, 8}) * 0.1, weight({8, 8})) + weight({8}), 0);
  EXPECT_EQ(optimised({matmul(y, weight({8, 8})), y}, Precision::fp16), "mul cast MatMul add max cast MatMul cast");
  EXPECT_EQ(only<op::MatMul>().results[0].element, DType::float16);
}

TEST_F(Passes, Float16LeavesSumsOfSquaresAndLargeWeightsWide) {
  const Value y = matmul(in({2, 8}), weight({8, 8})) * 100;
  optimised({y / sqrt(reduce(y * y, Reduction::sum, {1})), matmul(y, weight({8, 8}) * 1e6)}, Precision::fp16);
  EXPECT_EQ(only<op::Reduce>().results[0].element, DType::float32);
  EXPECT_THAT(result.remarks, ElementsAre(HasSubstr("outside the range of float16"), HasSubstr("squares")));
}

TEST_F(Passes, ATinyConstantWidensAProductButNotASum) {
  const Value y = matmul(in({2, 8}), weight({8, 8}));
  EXPECT_EQ(optimised({y + weight({8}) * 1e-7, y * (weight({8}) * 1e-8)}, Precision::fp16),
            "cast MatMul cast add cast mul");
}

TEST_F(Passes, RotaryAnglesStayWide) {
  const Value positions = cast(reshape(iota(graph, length * 400), {1, 1, length * 400}), DType::float32);
  const Value frequencies = broadcast_to(weight({1, 8, 1}), {batch, 8, 1});
  in({batch, length});
  EXPECT_EQ(optimised({map(Fn::cos, {matmul(frequencies, positions)})}, Precision::fp16), "cast mul cos Broadcast");
}

TEST_F(Passes, AGivenMaskIsAddedToScoresInFloat32) {
  const Value scores = matmul(in({4, 8}), in({8, 4})) + in({4, 1});
  optimised({softmax(scores, {.axes = {1}})}, Precision::fp16);
  EXPECT_EQ(only<op::Softmax>().results[0].element, DType::float32);
}

TEST_F(Passes, AProductKeepsTheLeadingAxesThatWereMergedForIt) {
  const Value rows = reshape(in({batch, length, 8}), {batch * length, 8});
  optimised({exp(reshape(matmul(rows, weight({8, 4})) + weight({4}), {batch, length, 4}))});
  EXPECT_THAT(ir::to_text(result.graph), Not(HasSubstr("Reshape")));
}

TEST_F(Passes, SizesThatMustBeEqualGetOneName) {
  const Dim keys(Symbol{.name = "keys", .usual = 3});
  const Dim values(Symbol{.name = "values", .usual = 3});
  const Value fresh = in({batch, 2, length, 4});
  const Value k = concat({in({batch, 2, keys, 4}), fresh}, 2);
  const Value v = concat({in({batch, 2, values, 4}), fresh}, 2);
  // As positions that are cut from a longer mask.
  const Value mask = in({batch, 1, Dim(Symbol{.name = "total", .usual = 8}), 1});
  const Value q = fresh + slice(mask, 2, 0, min(mask.dim(2), length));
  const Value mixed = matmul(softmax(matmul(q, transpose(k, {0, 1, 3, 2})), {.axes = {3}}), v);
  optimised({reshape(mixed, fresh.shape())});
  const ir::Node& attention = only<op::Attention>();
  EXPECT_EQ(attention.inputs[0].dim(1), length);
  for (const int operand : {1, 2}) {
    EXPECT_NE(attention.inputs[operand].node().inputs[0].as<op::Concat>(), nullptr);
    EXPECT_EQ(attention.inputs[operand].dim(1), keys + length);
  }
  const Bindings unequal{{"batch", 2}, {"length", 5}, {"total", 8}, {"keys", 3}, {"values", 4}};
  EXPECT_FALSE(std::all_of(result.graph.checks.begin(), result.graph.checks.end(),
                           [&](const Check& check) { return check.holds(unequal); }));
}

TEST_F(Passes, SizesStayApartWhereAnEmptyAxisMakesThemAgree) {
  const Dim other(Symbol{.name = "other", .usual = 5});
  const Dim rows(Symbol{.name = "rows", .usual = 3});
  const Value x = in({2, rows, length});
  const Value y = in({other});
  optimised({reshape(x, {2, rows, other}), exp(y)});
  const Bindings empty{{"rows", 0}, {"length", 5}, {"other", 7}};
  for (const Check& check : result.graph.checks) EXPECT_TRUE(check.holds(empty)) << check.explain(empty);
}

TEST_F(Passes, ATableOfLabelsStaysExact) {
  const Value rows = cast(in({3}, DType::boolean), DType::int64);
  const Value labels = map(Fn::floor, {weight({2, 4}) * 5000});
  optimised({gather(labels, {rows}, 0)}, Precision::fp16);
  EXPECT_EQ(only<op::Gather>().results[0].element, DType::float32);
}

TEST_F(Passes, LowerPrecisionsLeaveFloat64Alone) {
  EXPECT_EQ(optimised({matmul(in({2, 8}, DType::float64), weight({8, 8}, DType::float64))}, Precision::fp16), "MatMul");
}

TEST_F(Passes, Tf32MarksProducts) {
  optimised({matmul(in({2, 8}), weight({8, 8}))}, Precision::tf32);
  EXPECT_TRUE(only<op::MatMul>().as<op::MatMul>()->tf32);
}

TEST(Precisions, AnUnknownOneListsTheChoices) {
  EXPECT_EQ(name_of(parse_precision("tf32")), "tf32");
  EXPECT_TRUE(testing::fails_with(ErrorCode::invalid_argument, {"fp17", "fp16"}, [] { parse_precision("fp17"); }));
}

TEST_F(Passes, TensorsThatAreJoinedOnlyToBeCutApartAreCutFirst) {
  const auto level = [&](std::int64_t side) {
    const Value first = in({batch, side, side, 4});
    return reshape(concat({first, in({batch, side, side, 3})}, 3), {batch, side * side, 7});
  };
  const Value fine = level(4);
  const Value all = concat({fine, level(2)}, 1);
  EXPECT_EQ(optimised({slice(all, 2, 0, 4), slice(all, 2, 4, 3)}), "Concat Concat");
}

TEST_F(Passes, OnlyTheRowThatIsReadGoesThroughTheProducts) {
  const Value x = exp(in({batch, length, 6}));
  const Value sum = x + matmul(in({batch, length, 6}), weight({6, 6})) * in({batch, 1, 6});
  const Value y = sum + matmul(norm(sum, {.axes = {2}}), weight({6, 6}));
  EXPECT_EQ(optimised({slice(y, 1, length - 1, 1)}), "exp Slice MatMul mul Slice add Norm MatMul add");
  EXPECT_EQ(only<ir::op::MatMul>().result().shape(), (Shape{batch, 1, 6}));
}

TEST_F(Passes, ARowThatIsGatheredIsGatheredFirst) {
  const Value y = exp(matmul(in({batch, length, 6}), weight({6, 4})));
  EXPECT_EQ(optimised({gather(y, {ir::scalar(graph, DType::int64, -1)}, 1)}), "Gather MatMul exp");
}

TEST_F(Passes, ARowThatTheDataChoosesIsCutWhereItIsKnown) {
  const Value y = matmul(in({batch, 5, 6}), weight({6, 4}));
  const Value chosen = cast(less(in({}), 0), DType::int64);
  const Dim row = read_dim(chosen, Symbol{.name = "row", .least = 0, .usual = 0, .most = 1});
  optimised({slice(y, 1, row, 1)});
  EXPECT_EQ(only<ir::op::MatMul>().result().dim(1), 5);
}

TEST_F(Passes, RowsThatAreMixedOrReadAgainAreAllComputed) {
  const auto product = [&] { return matmul(in({batch, 5, 6}), weight({6, 4})); };
  const Value mixed = norm(product(), {.axes = {1, 2}});
  const Value twice = product();
  const Value whole = product();
  optimised({slice(mixed, 1, 0, 1), slice(twice, 1, 0, 1), slice(twice, 1, 3, 1), slice(whole, 1, 0, 1), whole,
             slice(product(), {.starts = {0, 1, 3}, .steps = {1, 1, -1}, .shape = {batch, 1, 4}})});
  for (const ir::Node* node : result.graph.nodes())
    EXPECT_TRUE(!node->is<ir::op::MatMul>() || node->result().dim(1) == 5);
}

TEST_F(Passes, OnlyAGatherThatRepeatsEveryElementIsAView) {
  const Value x = in({batch, 3, 2});
  const auto taken = [&](const Ints& places) {
    return gather(x, {constant(graph, tensor_of_ints(DType::int64, {6}, places))}, 1);
  };
  EXPECT_EQ(optimised({taken({0, 0, 1, 1, 2, 2}), taken({0, 0, 0, 1, 2, 2})}), "Broadcast Gather");
}

TEST_F(Passes, AProductWhoseHalvesGateEachOtherBecomesTwo) {
  const Value both = matmul(in({batch, 6}), weight({6, 8})) + weight({8});
  EXPECT_EQ(optimised({map(Fn::gelu, {slice(both, 1, 0, 4)}) * slice(both, 1, 4, 4)}),
            "MatMul add MatMul add gelu mul");
}

}  // namespace
}  // namespace ingot::passes
