// A model defined in code, by ONNX's operators.
//
//   ingot::Network network;
//   const std::string x = network.input("x", ingot::DType::float32, {{.name = "batch"}, {.size = 16}});
//   network.output(network.add("Relu", {network.add("MatMul", {x, network.constant(weights)})}), "y");
//   const ingot::Engine engine = ingot::build(network);
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include <ingot/tensor.h>

namespace ingot {

/// ONNX keeps a real number as a float32.
using NodeAttribute = std::variant<std::int64_t, double, std::string, std::vector<std::int64_t>, std::vector<double>,
                                   std::vector<std::string>, Tensor>;
using NodeAttributes = std::map<std::string, NodeAttribute>;

/// Values go by their names. An operator outside ONNX's own domain is written "domain::Name".
class INGOT_API Network {
 public:
  explicit Network(std::int64_t opset = 21);
  Network(const Network&) = delete;
  Network& operator=(const Network&) = delete;
  Network(Network&&) noexcept;
  Network& operator=(Network&&) noexcept;
  ~Network();

  std::string input(const std::string& name, DType type, const std::vector<Dimension>& shape);
  /// Copies a host tensor. With no name, it gets one.
  std::string constant(const Tensor& value, const std::string& name = {});
  /// A node with one output, which it returns. An empty name stands for an input that is left out.
  std::string add(const std::string& op, const std::vector<std::string>& inputs, const NodeAttributes& attributes = {});
  void add_node(const std::string& op, const std::vector<std::string>& inputs, const std::vector<std::string>& outputs,
                const NodeAttributes& attributes = {});
  /// Makes `value` an output, under another name if one is given.
  void output(const std::string& value, const std::string& name = {});

  /// The bytes of an ONNX model whose outputs state no types.
  std::string serialise() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace ingot
