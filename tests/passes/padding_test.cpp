#include <cmath>
#include <limits>

#include "base/dtype.h"
#include "passes/fixture.h"

namespace ingot::passes {
namespace {

using ir::Value;
using ::testing::HasSubstr;

constexpr std::int64_t kWidth = 8;
constexpr std::int64_t kLength = 6;

class SkipPadding : public Passes {
 protected:
  Value linear(Value x) { return matmul(x, weight({kWidth, kWidth})) * 0.3 + weight({kWidth}); }

  Value hidden_by(Value is_padding) {
    const Value bias = select(is_padding, ir::scalar(graph, DType::float32, std::numeric_limits<float>::lowest()), 0);
    return reshape(bias, {batch, 1, 1, length});
  }

  Value layer(Value x, Value bias, bool causal = false) {
    const auto heads = [&] { return reshape(linear(x), {batch, length, 2, kWidth / 2}); };
    const Value attended = attention(heads(), heads(), heads(), bias, {.causal = causal});
    return norm(linear(reshape(attended, x.shape())) + x, {.axes = {2}, .epsilon = 1e-5});
  }

  /// Padding on the right, on the left, inside, everywhere and nowhere.
  static Ints real_tokens() {
    return {1, 1, 1, 0, 0, 0, 0, 0, 1, 1, 1, 1, 0, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1};
  }

  /// The output is [batch, length, ...]. Returns how many products still see all the positions.
  int expect_same_at_real_tokens(Value output, std::int64_t padding = 0) {
    graph.add_output("y", output);
    const ir::Graph packed = skip_padding(graph, plan::ref_evaluator());
    ir::verify(packed);
    Ints flags = real_tokens();
    for (std::int64_t& flag : flags) flag = flag == 0 ? padding : 1 - padding;
    const std::vector<Tensor> inputs{random_tensor(DType::float32, {5, kLength, kWidth}, 1),
                                     tensor_of_ints(DType::int64, {5, kLength}, flags)};
    const Tensor expected = ir::interpret(graph, inputs, plan::ref_evaluator())[0];
    const Tensor actual = ir::interpret(packed, inputs, plan::ref_evaluator())[0];
    EXPECT_EQ(actual.shape(), expected.shape());
    for (std::int64_t i = 0; i < expected.size(); ++i) {
      const bool is_real = flags[i / (expected.size() / std::ssize(flags))] != padding;
      EXPECT_NEAR(float_at(actual, i), is_real ? float_at(expected, i) : 0, is_real ? 1e-5 : 0) << "element " << i;
    }
    return static_cast<int>(std::count_if(packed.nodes().begin(), packed.nodes().end(), [&](const ir::Node* node) {
      return node->is<ir::op::MatMul>() && node->result().dim(0) == batch;
    }));
  }

  std::string refusal(Value output) {
    graph.add_output("y", output);
    try {
      skip_padding(graph, plan::ref_evaluator());
    } catch (const Error& error) {
      EXPECT_EQ(error.code(), ErrorCode::unsupported);
      return error.what();
    }
    return "";
  }

  const Value x = in({batch, length, kWidth});
  const Value mask = in({batch, length}, DType::int64);
};

TEST_F(SkipPadding, KeepsTheValuesOfRealTokensWhereverThePaddingIs) {
  const Value bias = hidden_by(equal(mask, 0));
  const Value embedded = x + slice(weight({1, 20, kWidth}), 1, 0, length) + gather(weight({2, kWidth}), {mask}, 0);
  EXPECT_EQ(expect_same_at_real_tokens(layer(layer(embedded, bias), bias, true)), 0);
}

TEST_F(SkipPadding, TakesAMaskInWhichOneIsPadding) {
  EXPECT_EQ(expect_same_at_real_tokens(layer(x, hidden_by(equal(mask, 1))), 1), 0);
}

TEST_F(SkipPadding, KeepsABiasByPosition) {
  const Value relative = slice(slice(weight({1, 2, 20, 20}), 2, 0, length), 3, 0, length);
  EXPECT_EQ(expect_same_at_real_tokens(layer(x, hidden_by(equal(mask, 0)) + relative)), 0);
}

TEST_F(SkipPadding, FollowsTokensThroughTransposesAndMergedAxes) {
  const Value bias = hidden_by(equal(mask, 0));
  const Value heads_first = transpose(reshape(layer(x, bias), {batch, length, 2, 4}), {0, 2, 1, 3});
  const Value turned = ir::concat({slice(heads_first, 3, 2, 2), -slice(heads_first, 3, 0, 2)}, 3) *
                       slice(weight({1, 1, 20, 4}), 2, 0, length);
  const Value rows = reshape(transpose(softmax(turned, {.axes = {3}}), {0, 2, 1, 3}), {batch * length, kWidth});
  EXPECT_EQ(expect_same_at_real_tokens(layer(reshape(linear(rows), x.shape()), bias)), 0);
}

TEST_F(SkipPadding, FollowsTokensThroughAProjectionThatIsUnbound) {
  const Value bias = hidden_by(equal(mask, 0));
  const Value all = matmul(layer(x, bias), weight({kWidth, 3 * kWidth})) * 0.3;
  const Value parts = transpose(reshape(all, {batch, length, 3, 2, 4}), {2, 0, 3, 1, 4});
  const auto part = [&](int index) {
    return transpose(reshape(slice(parts, 0, index, 1), {batch, 2, length, 4}), {0, 2, 1, 3});
  };
  EXPECT_EQ(expect_same_at_real_tokens(linear(reshape(attention(part(0), part(1), part(2), bias, {}), x.shape()))), 0);
}

TEST_F(SkipPadding, KeepsWhatAModelPutsAtPaddingBeforeItPools) {
  const Value hidden = layer(x, hidden_by(equal(mask, 0)));
  const Value masked = select(reshape(equal(mask, 0), {batch, length, 1}), -1e9, hidden - 5);
  EXPECT_EQ(expect_same_at_real_tokens(hidden * reduce(masked, ir::Reduction::max, {1})), 0);
}

TEST_F(SkipPadding, RefusesAnOutputThatDependsOnThePadding) {
  EXPECT_THAT(refusal(reduce(layer(x, hidden_by(equal(mask, 0))), ir::Reduction::mean, {1})),
              HasSubstr("\"y\" depends on the values at padding"));
}

TEST_F(SkipPadding, RefusesAModelWithNoMask) {
  EXPECT_THAT(refusal(layer(x, reshape(cast(mask, DType::float32), {batch, 1, 1, length}))), HasSubstr("padding mask"));
}

TEST_F(SkipPadding, RefusesToTakeCrossAttentionForSelfAttention) {
  const auto heads = [&](Value source) { return reshape(linear(source), {batch, length, 2, kWidth / 2}); };
  const Value memory = in({batch, length, kWidth});
  EXPECT_THAT(refusal(attention(heads(x), heads(memory), heads(memory), hidden_by(equal(mask, 0)), {})),
              HasSubstr("self-attention"));
}

TEST_F(SkipPadding, RefusesWhatMixesTokensBetweenLayers) {
  const Value bias = hidden_by(equal(mask, 0));
  EXPECT_THAT(refusal(layer(cumulative(layer(x, bias), {.axis = 1}), bias)), HasSubstr("may mix tokens"));
}

}  // namespace
}  // namespace ingot::passes
