#include "backends/cuda/codegen/elementwise.h"

#include <algorithm>
#include <numeric>

#include "backends/cuda/codegen/emitter.h"
#include "base/error.h"
#include "ir/builder.h"

namespace ingot::cuda {
namespace {

constexpr int kThreads = 128;

std::map<std::size_t, ir::Axes> permute_conv_weights(const ir::Graph& graph, const std::vector<bool>& is_weight,
                                                     Emitter& emitter) {
  std::map<std::size_t, ir::Axes> permuted;
  for (const ir::Node* node : graph.nodes()) {
    if (!node->is<ir::op::Conv>() && !node->is<ir::op::ConvTranspose>()) continue;
    const ir::Value weights = node->inputs[1];
    const std::size_t operand =
        std::find(graph.inputs().begin(), graph.inputs().end(), weights) - graph.inputs().begin();
    if (operand == is_weight.size() || !is_weight[operand]) continue;
    ir::Axes& permutation = permuted[operand] = ir::axes_from(1, weights.rank());
    permutation.push_back(0);
    emitter.store_permuted(weights, permutation);
  }
  return permuted;
}

}  // namespace

int lanes_dividing(const Dim& size, int most) { return static_cast<int>(std::gcd(size.known_factor(), most)); }

int useful_lanes(const ir::Graph& graph) {
  std::size_t narrowest = size_of(graph.outputs()[0].value.element());
  for (const ir::Value input : graph.inputs()) narrowest = std::min(narrowest, size_of(input.element()));
  return std::min(8, 16 / static_cast<int>(narrowest));
}

Program write_elementwise(const ir::Graph& graph, const std::vector<bool>& is_weight, Tile tile, bool may_pack) {
  const ir::Value result = graph.outputs()[0].value;
  const Shape& shape = result.shape();
  Code code;
  Emitter emitter(code, graph, is_weight, std::max(tile.lanes, lanes_dividing(tile.rows, 8)));
  const auto permuted = may_pack ? permute_conv_weights(graph, is_weight, emitter) : std::map<std::size_t, ir::Axes>{};

  const Dim tiles = floor_div(result.size(), tile.lanes * tile.rows);
  const Index first = start_threads(code, tiles, kThreads) * tile.lanes;
  const std::size_t axis = shape.size() + tile.axis;
  Coordinates corner;
  if (tile.rows > 1) {
    Shape strips = shape;
    strips[axis] = floor_div(shape[axis], tile.rows);
    corner = code.coordinates_of(first, strips);
    corner[axis] = corner[axis] * tile.rows;
  }

  // The stores come last, since the compiler cannot move a load above one.
  const std::size_t results = graph.outputs().size();
  std::vector<Index> positions(tile.rows);
  std::vector<std::vector<std::string>> runs(tile.rows * results);
  for (int row = 0; row < tile.rows; ++row) {
    for (int lane = 0; lane < tile.lanes; ++lane) {
      Coordinates at = tile.rows == 1 ? code.coordinates_of(first + lane, shape) : corner;
      if (tile.rows > 1) {
        at[axis] = at[axis] + row;
        at.back() = at.back() + lane;
      }
      if (lane == 0) positions[row] = tile.rows == 1 ? first : code.position_of(at, dense_strides(shape));
      for (std::size_t index = 0; index < results; ++index) {
        runs[row * results + index].push_back(emitter.element(graph.outputs()[index].value, at, kAlways));
      }
    }
  }
  for (std::size_t run = 0; run < runs.size(); ++run) {
    emitter.store(positions[run / results], runs[run], kAlways, run % results);
  }

  Program program = make_program(graph, code, "prelude.cuh", ceil_div(tiles, kThreads), kThreads);
  for (const auto& [operand, permutation] : permuted) {
    program.packers[operand] = [order = permutation](const Tensor& weights) { return transposed(weights, order); };
  }
  return program;
}

}  // namespace ingot::cuda
