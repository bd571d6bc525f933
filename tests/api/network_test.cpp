#include <gmock/gmock.h>

#include <ingot/ingot.h>

namespace ingot {
namespace {

using testing::ElementsAre;

std::vector<float> run(const Engine& engine, std::vector<float> x) {
  const Tensor y = engine.run({{"x", Tensor(DType::float32, {std::ssize(x)}, x.data())}}).at("y");
  return {y.data<float>(), y.data<float>() + y.size()};
}

Network one_node(const std::string& op, const NodeAttributes& attributes) {
  Network network;
  network.output(network.add(op, {network.input("x", DType::float32, {{.name = "n"}})}, attributes), "y");
  return network;
}

TEST(Networks, TakeAttributes) {
  EXPECT_THAT(run(build(one_node("LeakyRelu", {{"alpha", 0.25}}), {.device = "ref"}), {-4, 2}), ElementsAre(-1, 2));
}

TEST(Networks, TakeOperatorsWrittenInCpp) {
  const Operator repeat{
      .name = "test::Repeat",
      .shapes =
          [](const std::vector<TensorType>& inputs, const NodeAttributes& attributes) {
            return std::vector<TensorType>{
                {inputs[0].type, {inputs[0].shape[0] * std::get<std::int64_t>(attributes.at("times"))}}};
          },
      .host =
          [](const Operator::Inputs& inputs, const Operator::Outputs& outputs, const NodeAttributes&) {
            for (std::int64_t i = 0; i < outputs[0].size(); ++i)
              outputs[0].data<float>()[i] = inputs[0].data<float>()[i % inputs[0].size()];
          }};
  const Engine engine = build(one_node("test::Repeat", {{"times", 2}}), {.device = "ref", .operators = {repeat}});
  EXPECT_THAT(run(engine, {1, 2}), ElementsAre(1, 2, 1, 2));
  EXPECT_THAT(run(engine, {3}), ElementsAre(3, 3));
  EXPECT_THROW(build(one_node("test::Repeat", {}), {.device = "ref", .operators = {repeat}}), Error);
  EXPECT_THROW(build(one_node("Relu", {}), {.device = "ref", .operators = {{.name = "Empty"}}}), Error);
}

}  // namespace
}  // namespace ingot
