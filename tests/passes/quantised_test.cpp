#include "ir/quantised.h"

#include "base/coded.h"
#include "passes/fixture.h"

namespace ingot::passes {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)
using ::testing::HasSubstr;

class Quantised : public Passes {
 protected:
  /// Every code but e4m3's NaNs.
  Value codes(const Ints& shape, DType type) {
    Tensor tensor(type, shape);
    for (std::int64_t at = 0; at < tensor.size(); ++at) {
      const auto code = static_cast<int>((at * 37 + at / 7 + std::ssize(graph.nodes())) % (1 << bits_of(type)));
      tensor.data<std::uint8_t>()[at] = type == DType::float8_e4m3fn && code % 128 == 127 ? 0 : code;
    }
    return constant(graph, tensor);
  }
  Value scales(const Ints& shape) {
    std::vector<double> numbers(element_count(shape));
    for (std::size_t at = 0; at < numbers.size(); ++at) numbers[at] = 0.01 + 0.001 * static_cast<double>(at % 11);
    return constant(graph, tensor_of_floats(DType::float32, shape, numbers));
  }
  static Value numbers(Value coded) { return cast(ir::decoded(coded), DType::float32); }

  /// As QuantizeLinear and DequantizeLinear are imported.
  static Value through(Value x, DType type, double zero = 0) {
    const Value steps = numbers(quantize(x / 0.03125, zero, type));
    return (zero != 0 ? steps - zero : steps) * 0.03125;
  }
  /// As a blocked scale or zero point is imported.
  Value repeated(Value part, std::int64_t axis, std::int64_t length, double block) {
    return gather(part, {iota(graph, length) / block}, axis);
  }
};

TEST_F(Quantised, AProductOfDequantisedOperandsIsMadeOnTheirCodes) {
  const Value weights = numbers(codes({12, 5}, DType::int8)) * scales({1, 5});
  EXPECT_EQ(optimised({matmul(through(in({batch, 12}), DType::int8), weights)}), "mul quantize MatMul cast mul");
  EXPECT_EQ(only<op::MatMul>().results[0].element, DType::int32);
}

TEST_F(Quantised, ZeroPointsOnBothSidesAreTakenOffTheSums) {
  const Value weights =
      (numbers(codes({4, 3, 3, 5}, DType::uint8)) - numbers(codes({4, 1, 1, 1}, DType::uint8))) * 0.01;
  const op::Conv padded{.window = {.before = {1, 1}, .after = {1, 2}}};
  EXPECT_THAT(optimised({conv(through(in({batch, 6, 5, 5}), DType::uint8, 77), weights, padded)}),
              HasSubstr("Pad Conv"));
  EXPECT_EQ(only<op::Conv>().inputs[1].element(), DType::int8);
}

TEST_F(Quantised, FloatsOfEightBitsAreCodesToo) {
  const Value weights = transpose(numbers(codes({5, 96}, DType::float8_e4m3fn)) * scales({5, 1}), {1, 0});
  EXPECT_EQ(optimised({matmul(through(in({batch, 96}), DType::float8_e4m3fn), weights)}), "mul quantize MatMul mul");
}

TEST_F(Quantised, AScaleAlongTheDepthLeavesOnlyTheWeightsAsCodes) {
  const Value weights = numbers(codes({12, 5}, DType::int8)) * scales({12, 1});
  optimised({matmul(through(in({batch, 12}), DType::int8), weights)});
  EXPECT_TRUE(has_compressed_weights(only<op::MatMul>()));
}

TEST_F(Quantised, RequantisingJoinsTheTailAndStandsForARelu) {
  const Value rows = reshape(through(in({batch, length, 12}), DType::int8), {batch * length, 12});
  const Value sums = matmul(rows, numbers(codes({12, 5}, DType::int8)) * scales({1, 5})) + weight({5});
  const Value flat = reshape(max(reshape(sums, {batch, length, 5}), 0), {batch, length * 5});
  EXPECT_EQ(optimised({quantize(flat / 0.0625, 0, DType::uint8)}), "mul quantize MatMul cast mul add quantize");
  EXPECT_EQ(only<op::MatMul>().result().rank(), 3);
  EXPECT_NE(result.graph.outputs()[0].value.as<op::Reshape>(), nullptr);
}

TEST_F(Quantised, TheNextScaleGoesIntoEveryTermOrIntoNone) {
  const Value x = in({batch, 5});
  const auto product = [&] {
    return matmul(through(x, DType::int8), numbers(codes({5, 5}, DType::int8)) * scales({1, 5}));
  };
  const Value coded = product() + weight({5}) + numbers(in({batch, 5}, DType::uint8)) * 0.25;
  EXPECT_EQ(optimised({quantize(coded / 0.0625, 0, DType::int8), quantize((product() + x) / 0.0625, 0, DType::int8)}),
            "cast mul quantize MatMul cast mul add mul add quantize MatMul cast mul add mul quantize");
}

TEST_F(Quantised, BlocksOfWeightsKeepOneScaleEach) {
  const Value weights = numbers(codes({40, 6}, DType::int4)) * repeated(scales({3, 6}), 0, 40, 16);
  EXPECT_EQ(optimised({matmul(in({batch, 40}), weights)}, Precision::fp16), "cast MatMul cast");
  EXPECT_EQ(only<op::MatMul>().inputs[1].element(), DType::int4);
  EXPECT_EQ(only<op::MatMul>().inputs[2].type(), (Type{DType::float16, {5, 6}}));
}

TEST_F(Quantised, ZeroPointsOfCompressedWeightsAreTakenOffTheirCodes) {
  const Value x = in({batch, 32});
  const Value centred = numbers(codes({32, 6}, DType::uint4)) - 8;
  const Value skewed =
      numbers(codes({32, 6}, DType::uint4)) - repeated(numbers(codes({2, 6}, DType::uint4)), 0, 32, 16);
  const Value too_wide = numbers(codes({32, 6}, DType::uint8)) - 3;
  optimised({matmul(x, centred * 0.1), matmul(x, skewed * 0.1), matmul(x, too_wide * 0.1)});
  std::vector<DType> types;
  for (const Output& output : result.graph.outputs()) types.push_back(output.value.node().inputs[1].element());
  EXPECT_EQ(types, (std::vector{DType::int4, DType::int8, DType::float32}));
}

TEST_F(Quantised, CompressedProjectionsAreMergedWithTheirScales) {
  const Value x = in({batch, 16});
  Values parts;
  for (int part = 0; part < 2; ++part) {
    parts.push_back(transpose(matmul(x, numbers(codes({16, 4}, DType::int8)) * scales({1, 4})) + weight({4}), {1, 0}));
  }
  EXPECT_EQ(optimised(parts), "MatMul add Slice Transpose Slice Transpose");
}

TEST_F(Quantised, CompressedConvolutionsKeepTheirScalesThroughRewrites) {
  const Value x = in({batch, 4, 4, 3});
  const Value weights = numbers(codes({5, 2, 2, 3}, DType::int8)) * scales({5, 1, 1, 1});
  const Value patches = conv(x, weights, {.window = {.strides = {2, 2}}});
  EXPECT_EQ(optimised({patches, conv(pad(x, {0, 1, 1, 0}, {0, 1, 1, 0}, 0.0), weights, {})}), "Transpose MatMul Conv");
}

TEST_F(Quantised, OnlyTheRowsThatAreLookedUpAreExpanded) {
  const Value table = numbers(codes({9, 32}, DType::int4)) * repeated(scales({9, 2}), 1, 32, 16);
  optimised({gather(table, {in({batch, length}, DType::int64)}, 0)});
  EXPECT_EQ(only<op::Gather>().inputs[0].element(), DType::int4);
}

TEST_F(Quantised, APlainProductGivesTheSameResults) {
  for (const bool keeps_codes : {false, true}) {
    for (const std::int64_t depth : {6, 5000}) {
      const Values floats{weight({3, depth}), codes({depth, 5}, DType::int4), scales({2, 5})};
      const Values bytes{codes({3, depth}, DType::uint8), codes({depth, 5}, DType::int8)};
      for (const Values& operands : {floats, bytes}) {
        const op::MatMul product{.quantised = true};
        for (const Value value :
             {build(graph, product, operands)[0], widened_product(product, operands, keeps_codes)}) {
          graph.add_output("y" + std::to_string(graph.outputs().size()), value);
        }
      }
    }
  }
  const std::vector<Tensor> results = interpret(graph, {}, plan::ref_evaluator());
  for (std::size_t index = 0; index < results.size(); index += 2)
    EXPECT_EQ(relative_l2(results[index + 1], results[index]), 0) << index;
}

}  // namespace
}  // namespace ingot::passes
