// The launcher of kernels/warp_gemm.cuh: quantised products and convolutions. Recipe: a position in kDivisions.
#include <algorithm>
#include <cstring>
#include <numeric>

#include "backends/cuda/codegen/ends.h"
#include "backends/cuda/codegen/types.h"
#include "backends/cuda/tactics/family.h"
#include "backends/cuda/tactics/wgmma_problem.h"
#include "base/coded.h"
#include "base/dtype.h"
#include "base/error.h"
#include "ir/quantised.h"
#include "ir/traits.h"

namespace ingot::cuda {
namespace {

namespace op = ir::op;

constexpr std::int64_t kWidestBlock = 128;
// Up to here the weights' traffic sets the time, and this kernel may beat those that stage their operands.
constexpr std::int64_t kFewRows = 128;

/// The first fields of the kernel's WarpOptions.
struct Division {
  int slabs, runs, row_warps, column_warps, splits;

  int rows() const { return 16 * slabs * row_warps; }
  int columns() const { return 32 * runs * column_warps; }
  int threads() const { return 32 * row_warps * column_warps * splits; }
};

// From the largest block to the smallest.
constexpr std::array<Division, 6> kDivisions{
    {{4, 2, 2, 2, 1}, {2, 1, 2, 2, 1}, {2, 1, 4, 1, 1}, {4, 1, 1, 1, 4}, {2, 1, 1, 1, 8}, {1, 1, 1, 1, 8}}};

/// The anchor as rows of input by columns of weights.
struct Sizes {
  explicit Sizes(const ir::Node& node)
      : is_transposed(node.is<op::Conv>()),
        columns(node.result().dim(-1).constant()),
        rows(product(std::span(node.results[0].shape).first(node.result().rank() - 1))),
        depth(node.inputs[1].size().constant() / columns),
        run(16 / static_cast<int>(size_of(node.inputs[0].element()))),
        bits(bits_of(node.inputs[1].element())) {}

  std::int64_t steps() const { return ceil_div(Dim(depth), 4 * run).constant(); }
  Dim blocks(const Division& division, const Dim& count) const {
    return ceil_div(count, division.rows()) * ceil_div(Dim(columns), division.columns());
  }

  /// The largest blocks that fill the GPU, and that the product fills.
  std::size_t division_for(std::int64_t count, const Target& target) const {
    const auto suits = [&](const Division& each) {
      return each.rows() < 2 * count && each.columns() < columns + 32 &&
             (blocks(each, count).constant() >= target.processors ||
              (each.splits == 1 && each.slabs == 2 && steps() < 4));
    };
    return std::find_if(kDivisions.begin(), kDivisions.end() - 1, suits) - kDivisions.begin();
  }

  bool is_transposed;  ///< Whether the weights are [columns, depth].
  std::int64_t columns;
  Dim rows;
  std::int64_t depth;
  int run;  ///< The elements that a thread has of one step.
  int bits;
};

Tensor packed(const Tensor& given, const Sizes& sizes) {
  const Tensor weights = sizes.is_transposed ? given : transposed(given, Ints{1, 0});
  const std::int64_t runs = (sizes.columns + kWidestBlock - 1) / kWidestBlock * kWidestBlock / 32;
  const std::int64_t steps = sizes.steps();
  const std::int64_t step_bytes = std::int64_t{32} * 4 * sizes.run * sizes.bits / 8;
  Tensor tiles(DType::uint8, {runs * steps, step_bytes});
  std::memset(tiles.data(), 0, tiles.bytes());
  const int mask = (1 << sizes.bits) - 1;
  for (std::int64_t column = 0; column < sizes.columns; ++column) {
    const auto* from = weights.data<std::uint8_t>() + column * sizes.depth;
    for (std::int64_t first = 0; first < sizes.depth; first += sizes.run) {
      const std::int64_t part = first / sizes.run;
      const std::int64_t thread = (column % 32 / 8 * 2 + column % 2) * 4 + part % 4;
      const std::int64_t byte = column % 8 / 2 * sizes.run * sizes.bits / 8;
      auto* to = tiles.data<std::uint8_t>() + (column / 32 * steps + part / 4) * step_bytes +
                 (byte / 16 * 32 + thread) * 16 + byte % 16;
      for (std::int64_t at = 0; at < std::min<std::int64_t>(sizes.run, sizes.depth - first); ++at) {
        to[at * sizes.bits / 8] |= (from[first + at] & mask) << at * sizes.bits % 8;
      }
    }
  }
  return tiles;
}

Program write_product(const plan::Region& region, const Division& division) {
  const ir::Node& node = *region.anchor;
  const Sizes sizes(node);
  const bool is_compressed = ir::has_compressed_weights(node);
  const auto lanes = static_cast<int>(std::gcd(sizes.columns, 8));
  const std::size_t weights = region.operand_index(node.inputs[1]);
  Code code;
  write_head(code, region);
  if (is_compressed) write_scale(code, region);
  write_tail(code, region, lanes);
  code.line(
      fmt::format("WarpGemm<{}, WarpOptions{{{}, {}, {}, {}, {}, {}, {}, {}, {}}}>().run(p.x{}, {}, head, {}, tail);",
                  operand_type(node.inputs[0].element()), division.slabs, division.runs, division.row_warps,
                  division.column_warps, division.splits, sizes.steps(), sizes.columns, lanes,
                  is_compressed ? sizes.bits : 0, weights, code.size(sizes.rows), is_compressed ? "scale" : "nullptr"));
  Program program =
      make_program(region.graph, code, "warp_gemm.cuh", sizes.blocks(division, sizes.rows), division.threads());
  program.packers[weights] = [sizes](const Tensor& given) { return packed(given, sizes); };
  return program;
}

/// Whether each thread's eight weights of a column have one scale.
bool has_coarse_scales(const ir::Node& node) {
  const ir::Value weights = node.inputs[1];
  const ir::Value scales = node.inputs[2];
  std::int64_t block = 1;
  for (std::int64_t axis = node.is<op::Conv>() ? weights.rank() - 1 : 0; axis >= (node.is<op::Conv>() ? 1 : 0);
       --axis) {
    block *= weights.dim(axis).constant() / scales.dim(axis).constant();
    if (scales.dim(axis) != 1) return block % 8 == 0;
  }
  return true;
}

bool fits(const ir::Node& node, const Target& target) {
  const auto* conv = node.as<op::Conv>();
  if (!ir::is_quantised(node.op) || (conv != nullptr && conv->groups != 1)) return false;
  const DType type = node.inputs[0].element();
  if (!is_static(node.inputs[1].shape()) || node.inputs[1].size() == 0) return false;
  if (!ir::has_compressed_weights(node)) return target.capability >= (is_coded(type) ? 89 : 80);
  return target.capability >= 80 && is_half(type) && has_coarse_scales(node) && Sizes(node).rows.usual() <= kFewRows;
}

class Mma final : public Family {
 public:
  using Family::Family;

  std::string_view name() const override { return "mma"; }
  bool fuses_freely() const override { return true; }
  bool takes_codes() const override { return true; }

  std::vector<plan::Bid> bid(const plan::Region& region) override {
    const Target& target = environment().target;
    if (region.anchor == nullptr || !fits(*region.anchor, target) || region.holds<op::Reduce>()) return {};
    const Sizes sizes(*region.anchor);
    const std::int64_t rows = sizes.rows.usual();
    const std::size_t best = sizes.division_for(rows, target);
    // A head is computed again for each tile of columns.
    if (region.has_head && rows > 16 && sizes.columns > kDivisions[best].columns()) return {};
    const bool has_rival = problem_of(region, target).has_value();
    if (has_rival && rows > kFewRows) return {};
    std::vector<plan::Bid> bids{{.recipe = std::to_string(best), .rank = has_rival && rows > 16 ? 10 : -2}};
    if (!has_rival && best + 1 < kDivisions.size()) bids.push_back({.recipe = std::to_string(best + 1), .rank = -1});
    return bids;
  }

  std::unique_ptr<plan::Tactic> make(const plan::Region& region, std::istream& recipe) override {
    const Target& target = environment().target;
    std::size_t tuned = 0;
    if (!(recipe >> tuned) || tuned >= kDivisions.size() || region.anchor == nullptr || !fits(*region.anchor, target))
      return nullptr;
    const Sizes sizes(*region.anchor);
    std::vector<Program> programs{write_product(region, kDivisions[tuned])};
    // A decoder's prompt has many more rows than its steps.
    const std::int64_t many = 4 * std::max<std::int64_t>(sizes.rows.usual(), 32);
    const std::size_t larger = sizes.division_for(std::min(sizes.rows.most(), 4 * many), target);
    if (sizes.rows.most() > many && larger < tuned) programs.push_back(write_product(region, kDivisions[larger]));
    const auto schedule = [rows = sizes.rows, many, last = programs.size() - 1](const Bindings& bindings) {
      const std::int64_t count = rows.evaluate(bindings);
      expect_countable_rows(count);
      return Schedule{.passes = {{.program = count > many ? last : 0}}};
    };
    return compiled_tactic(std::move(programs), schedule, environment());
  }
};

}  // namespace

bool mma_takes(const ir::Node& node, const Target& target) {
  const auto is_constant = [](ir::Value operand) { return operand.constant() != nullptr; };
  return fits(node, target) && std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_constant);
}

std::unique_ptr<Family> mma_family(const Environment& environment) { return std::make_unique<Mma>(environment); }

}  // namespace ingot::cuda
