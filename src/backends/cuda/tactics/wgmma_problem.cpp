#include "backends/cuda/tactics/wgmma_problem.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <utility>

#include "backends/cuda/tactics/gemm.h"
#include "base/dtype.h"
#include "base/error.h"
#include "ir/quantised.h"
#include "ir/traits.h"

namespace ingot::cuda {
namespace {

namespace op = ir::op;

constexpr std::int64_t kWidestTile = 256;
constexpr std::int64_t kFarthestCorner = 127;
constexpr std::int64_t kLongestStep = 8;

DType type_of(const plan::Region& region) { return region.anchor->inputs[0].element(); }

std::optional<Problem> as_matrices(const Gemm& gemm, const plan::Region& region) {
  if (!gemm.batch.empty() || !gemm.a.is_row_major || !is_aligned(gemm.a.offset, type_of(region)) ||
      !is_aligned(gemm.a.pitch, type_of(region)) || region.graph.inputs()[gemm.b.operand].size() != gemm.k * gemm.n ||
      gemm.b.offset != 0 || gemm.b.pitch != (gemm.b.is_row_major ? gemm.n : gemm.k) || !gemm.k.is_constant() ||
      !gemm.n.is_constant()) {
    return std::nullopt;
  }
  if (mentions(Shape{gemm.a.offset, gemm.a.pitch}, region.counts())) return std::nullopt;
  return Problem{.input = gemm.a.operand,
                 .weights = gemm.b.operand,
                 .weights_are_transposed = !gemm.b.is_row_major,
                 .offset = gemm.a.offset,
                 .rows = gemm.m,
                 .columns = gemm.n.constant(),
                 .channels = gemm.k.constant(),
                 .sizes = {gemm.k, gemm.m},
                 .strides = {gemm.a.pitch}};
}

/// A tile's width that holds whole groups, or 0. Narrower groups are better off without tensor cores.
std::int64_t tile_of_groups(std::int64_t group) {
  for (const std::int64_t width : {64, 96, 48, 128}) {
    if (group >= 4 && width % group == 0) return width;
  }
  return 0;
}

/// The weights of a tile's groups as those of one, with zeros between them.
Tensor on_the_diagonal(const Tensor& weights, std::int64_t width) {
  const std::int64_t group = weights.shape().back();
  const std::int64_t taps = weights.size() / weights.shape().front() / group;
  Tensor spread(weights.type(), {weights.shape().front(), taps, width});
  std::memset(spread.data(), 0, spread.bytes());
  for (std::int64_t row = 0; row < weights.size() / group; ++row) {
    std::copy_n(weights.data<std::uint16_t>() + row * group, group,
                spread.data<std::uint16_t>() + row * width + row / taps % width / group * group);
  }
  return spread;
}

std::optional<Problem> as_windows(const op::Conv& conv, const plan::Region& region) {
  const ir::Node& node = *region.anchor;
  const DType type = type_of(region);
  std::optional<plan::Strided> view = in_memory(node.inputs[0]);
  if (!view || view->strides.back() != 1 || !is_aligned(view->offset, type)) return std::nullopt;
  Shape in = node.inputs[0].shape();
  Shape out = node.results[0].shape;
  ir::Window window = conv.window;
  if (window.size.size() == 1) {
    for (Ints* each : {&window.size, &window.strides, &window.dilations}) each->insert(each->begin(), 1);
    for (Shape* each : {&window.before, &window.after}) each->insert(each->begin(), 0);
    for (Shape* each : {&in, &out, &view->strides}) each->insert(each->begin() + 1, 1);
  }
  if (window.size.size() != 2 || !is_static(node.inputs[1].shape())) return std::nullopt;
  Shape& strides = view->strides;
  for (std::size_t axis = 3; axis-- > 0;) {
    if (in[axis] == 1 || !region.has_head) strides[axis] = strides[axis + 1] * in[axis + 1];
    if (region.has_head && !provably_at_most(strides[axis + 1] * in[axis + 1], strides[axis])) return std::nullopt;
  }
  Problem problem{.input = region.operand_index(view->base),
                  .weights = region.operand_index(plan::strided(node.inputs[1])->base),
                  .offset = view->offset,
                  .rows = out[0] * out[1] * out[2],
                  .columns = out[3].constant(),
                  .channels = in[3].constant(),
                  .strides = {strides[2], strides[1], strides[0]},
                  .height = out[1],
                  .width = out[2]};
  if (conv.groups > 1) {
    if (conv.quantised) return std::nullopt;
    problem.is_grouped = true;
    problem.channels = tile_of_groups(in[3] == out[3] ? node.inputs[1].dim(-1).constant() : 0);
  }
  // Without padding, the taps along a row are one run of memory: one deep tap, where there are few channels.
  if (conv.groups == 1 && problem.channels * size_of(type) % 128 != 0 && strides[2] == in[3] && window.before[1] == 0 &&
      window.after[1] == 0 && window.dilations[1] == 1) {
    problem.channels *= std::exchange(window.size[1], 1);
    problem.strides[0] = problem.strides[0] * std::exchange(window.strides[1], 1);
    in[2] = out[2];
  }
  for (std::size_t axis = 0; axis < 2; ++axis) {
    const std::int64_t reach = (window.size[axis] - 1) * window.dilations[axis];
    const Dim padding = window.before[axis] + window.after[axis];
    const bool may_be_all_padding = in[axis + 1].least() == 0 && padding.most() > reach;
    if (std::max(reach, padding.most()) > kFarthestCorner || window.strides[axis] > kLongestStep ||
        may_be_all_padding) {
      return std::nullopt;
    }
  }
  if (!std::all_of(problem.strides.begin(), problem.strides.end(),
                   [&](const Dim& stride) { return is_aligned(stride, type); }))
    return std::nullopt;
  problem.sizes = {problem.is_grouped ? in[3] : problem.channels, in[2], in[1], in[0]};
  problem.window = window;
  return problem;
}

std::optional<Problem> as_computed(const plan::Region& region) {
  const ir::Node& node = *region.anchor;
  const ir::Value weights = node.inputs[1];
  if (weights.as<op::Input>() == nullptr || region.holds<op::Reduce>()) return std::nullopt;
  const Shape& result = node.results[0].shape;
  const std::int64_t columns = result.back().constant();
  return Problem{.weights = region.operand_index(weights),
                 .weights_are_transposed = node.is<op::Conv>(),
                 .rows = product(std::span(result).first(result.size() - 1)),
                 .columns = columns,
                 .channels = weights.size().constant() / columns,
                 .has_head = true};
}

/// The copy engine would read a byte too many of an odd depth, and a head would not.
std::optional<Problem> in_pairs_of_bytes(Problem problem) {
  if (problem.channels % 2 != 0 && !problem.has_head) return std::nullopt;
  problem.reads_bytes = true;
  problem.channels = (problem.channels + 1) / 2;
  if (problem.has_head) return problem;
  problem.offset = floor_div(problem.offset, 2);
  problem.sizes[0] = problem.channels;
  for (Dim& stride : problem.strides) stride = floor_div(stride, 2);
  return problem;
}

/// [columns, all the depth] in units of 16 bits.
Tensor by_columns(const Tensor& given, const Problem& problem) {
  if (problem.is_grouped) return on_the_diagonal(given, problem.channels);
  const std::int64_t depth = given.size() / problem.columns;
  Tensor weights =
      problem.weights_are_transposed ? given : transposed(given.reshaped({depth, problem.columns}), Ints{1, 0});
  if (size_of(given.type()) == 2) return weights;
  Tensor pairs(DType::uint16, {problem.columns, (depth + 1) / 2});
  std::memset(pairs.data(), 0, pairs.bytes());
  for (std::int64_t column = 0; column < problem.columns; ++column) {
    std::memcpy(pairs.data<std::uint16_t>() + column * pairs.shape()[1], weights.data<char>() + column * depth, depth);
  }
  return pairs;
}

/// Which of a run of 4 * lanes neighbours a thread's registers must hold at `place`, for each thread to have `lanes`.
std::int64_t permuted(std::int64_t place, int lanes) {
  const std::int64_t within = place % (4 * lanes);
  return place - within + within % 8 / 2 * lanes + within / 8 * 2 + within % 2;
}

}  // namespace

std::optional<Problem> problem_of(const plan::Region& region, const Target& target) {
  if (!target.has_warp_groups() || region.anchor == nullptr || !ir::is_contraction(region.anchor->op))
    return std::nullopt;
  const bool has_bytes = ir::is_quantised(region.anchor->op);
  if (has_bytes ? ir::has_compressed_weights(*region.anchor) : !is_half(type_of(region))) return std::nullopt;
  std::optional<Problem> problem;
  if (const std::optional<Gemm> gemm = as_gemm(region)) {
    problem = as_matrices(*gemm, region);
  } else if (const auto* conv = region.anchor->as<op::Conv>()) {
    problem = as_windows(*conv, region);
  }
  if (!problem && region.has_head) problem = as_computed(region);
  if (!problem || !region.is_weight[problem->weights] || problem->channels == 0 || problem->columns == 0)
    return std::nullopt;
  // The tilings of a dynamic region share their packed weights, and so their lanes.
  problem->stores_bytes = size_of(region.graph.outputs()[0].value.element()) == 1 && problem->rows.is_constant();
  return has_bytes ? in_pairs_of_bytes(*problem) : problem;
}

Tensor packed(const Tensor& given, const Problem& problem, const ProductSize& size, int lanes) {
  const std::int64_t all = problem.taps() * problem.channels;
  const Tensor weights = by_columns(given, problem);
  const std::int64_t depth = size.depth();
  Tensor tiles(DType::uint16, {size.steps() * problem.padded_columns() + kWidestTile, depth});
  std::memset(tiles.data(), 0, tiles.bytes());
  for (std::int64_t place = 0; place < problem.padded_columns(); ++place) {
    const std::int64_t column = permuted(place, lanes);
    const std::int64_t swizzle = depth == 64 ? place % 8 : place / 2 % 4;
    for (std::int64_t step = 0; step < size.steps() && column < problem.columns; ++step) {
      const std::int64_t first = step % size.steps_per_tap() * depth;
      const auto* from =
          weights.data<std::uint16_t>() + column * all + step / size.steps_per_tap() * problem.channels + first;
      auto* to = tiles.data<std::uint16_t>() + (step * problem.padded_columns() + place) * depth;
      const std::int64_t count = std::min(depth, problem.channels - first);
      for (std::int64_t at = 0; problem.has_head && at < depth; ++at) {
        if (permuted(at, 8) < count) to[at ^ 8 * swizzle] = from[permuted(at, 8)];
      }
      for (std::int64_t done = 0; !problem.has_head && done < count; done += 8) {
        std::copy_n(from + done, std::min<std::int64_t>(8, count - done), to + (done ^ 8 * swizzle));
      }
    }
  }
  return tiles;
}

bool is_aligned(const Dim& elements, DType type) { return elements.known_factor() * size_of(type) % 16 == 0; }

void expect_countable_rows(std::int64_t rows) {
  if (rows <= std::numeric_limits<int>::max() - 2 * kWidestTile) return;
  fail(ErrorCode::unsupported, "a product of {} rows is too large for the GPU; use smaller shapes", rows);
}

}  // namespace ingot::cuda
