#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "backends/cuda/codegen/code.h"
#include "backends/cuda/codegen/types.h"
#include "ir/graph.h"

namespace ingot::cuda {

/// Writes the code for one element of any value in a region, by asking for the elements of its operands. A reduction or
/// contraction that has not been defined from outside becomes a plain loop, so every region can be written this way.
class Emitter {
 public:
  /// `lanes` neighbouring elements are asked for in turn, so loads of up to that width pay.
  Emitter(Code& code, const ir::Graph& graph, std::vector<bool> is_weight, int lanes);

  /// Says that an operand is stored with its axes in this order.
  void store_permuted(ir::Value operand, const ir::Axes& permutation);

  /// An expression of the value's arithmetic type. Where `guard` is false it touches no memory and means nothing.
  std::string element(ir::Value value, Coordinates at, const Guard& guard);
  void define(ir::Value value, Coordinates at, const std::string& expression);
  std::string choose(DType type, const Guard& condition, const std::string& yes, const std::string& no);

  /// Writes neighbouring elements of a result. `position` is a multiple of their number.
  void store(const Index& position, const std::vector<std::string>& elements, const Guard& guard,
             std::size_t result = 0);

  /// The element of `data` that a Gather reads for its result at `at`. Narrows `guard` to indices that are in range.
  Coordinates locate(ir::Value data, std::span<const ir::Value> indices, std::int64_t axis, const Coordinates& at,
                     Guard& guard);

  /// The element of a Conv's input that meets the weight at `taps` for the result at `at`. It is zero in the padding.
  std::string under_tap(const ir::Node& conv, Coordinates at, const Coordinates& taps, const Guard& guard);

  /// The scale of a contraction's compressed weight at `at`.
  std::string scale_of(const ir::Node& product, Coordinates at, const Guard& guard);

  /// Turns a sum over `reduce`'s axes into its result.
  std::string finish(const ir::Node& reduce, const std::string& total);

 private:
  struct Request {
    const ir::Node& node;
    const Coordinates& at;
    const Guard& guard;

    ir::Value operand(std::size_t index) const { return node.inputs[index]; }
    DType type() const { return node.results[0].element; }
  };
  using Term = std::function<std::string(const Coordinates&)>;

  std::string key(ir::Value value, Coordinates& at);
  std::string broadcast_element(ir::Value value, const Coordinates& at, const Guard& guard);
  std::string pick(const Request& request, const std::function<std::string(std::int64_t)>& element_at);
  std::string fold(ir::Reduction reduction, DType type, const Shape& extents, const Term& term);
  std::string times_weight(const Request& request, const std::string& x, const Coordinates& at);
  Guard slide(const ir::Window& window, ir::Value x, const Coordinates& taps, Coordinates& at);

  std::string emit(const ir::op::Input& input, const Request& request);
  std::string emit(const ir::op::Constant& constant, const Request& request);
  std::string emit(const ir::op::Iota& iota, const Request& request);
  std::string emit(const ir::op::DimValue& dims, const Request& request);
  std::string emit(const ir::op::Map& map, const Request& request);
  std::string emit(const ir::op::Reshape& reshape, const Request& request);
  std::string emit(const ir::op::Transpose& transpose, const Request& request);
  std::string emit(const ir::op::Broadcast& broadcast, const Request& request);
  std::string emit(const ir::op::Slice& slice, const Request& request);
  std::string emit(const ir::op::Pad& pad, const Request& request);
  std::string emit(const ir::op::Concat& concat, const Request& request);
  std::string emit(const ir::op::Gather& gather, const Request& request);
  std::string emit(const ir::op::Reduce& reduce, const Request& request);
  std::string emit(const ir::op::WindowReduce& pool, const Request& request);
  std::string emit(const ir::op::MatMul& matmul, const Request& request);
  std::string emit(const ir::op::Conv& conv, const Request& request);
  std::string emit(const ir::op::ConvTranspose& conv, const Request& request);

  Code& code_;
  const ir::Graph& graph_;
  std::vector<bool> is_weight_;
  int lanes_;
  bool is_low_precision_;
  std::map<std::string, std::string> steps_;  // What each quantised element was rounded from.
  std::map<std::string, std::string> bytes_;  // The vector and the lane of each byte that was loaded in a word.
  std::map<std::size_t, Shape> strides_;      // Of the permuted operands, by value.
};

}  // namespace ingot::cuda
