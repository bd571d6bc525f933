// Kernels written for the region at hand. Recipes: "tile LANES ROWS AXIS" and "team SIZE INTERLEAVED".
#include <algorithm>
#include <bit>

#include "backends/cuda/codegen/elementwise.h"
#include "backends/cuda/codegen/rows.h"
#include "backends/cuda/tactics/family.h"
#include "backends/cuda/tactics/gemm.h"
#include "base/dtype.h"
#include "base/error.h"
#include "ir/builder.h"
#include "ir/decompose.h"
#include "ir/quantised.h"
#include "ir/rewrite.h"
#include "ir/traits.h"

namespace ingot::cuda {
namespace {

namespace op = ir::op;

constexpr std::int64_t kMostWindowTerms = 64;
constexpr int kLargestBlock = 512;

class Bids {
 public:
  void add(Tile tile) { add(fmt::format("tile {} {} {}", tile.lanes, tile.rows, tile.axis)); }
  void add(Team team) { add(fmt::format("team {} {}", team.size, team.interleaved)); }
  std::vector<plan::Bid> take() { return std::move(bids_); }

 private:
  void add(const std::string& recipe) {
    if (std::any_of(bids_.begin(), bids_.end(), [&](const plan::Bid& bid) { return bid.recipe == recipe; })) return;
    bids_.push_back({.recipe = recipe, .rank = static_cast<int>(bids_.size())});
  }

  std::vector<plan::Bid> bids_;
};

int power_of_two_for(std::int64_t work, int most) {
  return static_cast<int>(std::bit_ceil(static_cast<std::uint64_t>(std::clamp<std::int64_t>(work, 1, most))));
}

// Few rows want many threads each, so that all their loads are in flight at once. Many rows want few exchanges.
void bid_teams(const RowLayout& layout, const Target& target, Bids& bids) {
  const std::int64_t steps = layout.steps().usual();
  const std::int64_t teams = layout.teams().usual();
  int interleaved = layout.is_inner ? 1 : power_of_two_for(teams, 32);
  while (interleaved > 2 && teams / interleaved < target.processors) interleaved /= 2;
  const Team wide{power_of_two_for(steps, kLargestBlock / interleaved), interleaved};
  const Team narrow{power_of_two_for((steps + 3) / 4, kLargestBlock / interleaved), interleaved};
  const bool fills_gpu = teams * narrow.size >= std::int64_t{512} * target.processors;
  bids.add(fills_gpu ? narrow : wide);
  bids.add(fills_gpu ? wide : narrow);
  if (!layout.is_inner && !fills_gpu) bids.add(Team{power_of_two_for(steps, kLargestBlock), 1});
}

// A thread that takes several positions along a row loads each weight once, and each input once for several taps.
void bid_windows(const plan::Region& region, std::int64_t terms, Bids& bids) {
  const ir::Value result = region.anchor->result();
  const int lanes = lanes_dividing(result.dim(-1), useful_lanes(region.graph));
  bids.add(Tile{lanes, 1});
  const std::int64_t width = result.dim(-2).known_factor();
  const int half_lanes = std::max(1, lanes / 2);
  if (width % 2 == 0 && terms <= 16) bids.add(Tile{lanes, 2});
  if (width % 2 == 0) bids.add(Tile{half_lanes, width % 4 == 0 ? 4 : 2});
  if (width % 7 == 0 && width <= 14) bids.add(Tile{std::min(lanes, 2), 7});
  if (result.size().usual() < (1 << 20)) bids.add(Tile{std::min(lanes, 2), 1});
}

// A thread that takes a square can read along one side and write along the other.
void bid_squares(const ir::Graph& graph, Bids& bids) {
  constexpr std::int64_t kLeastElements = 1 << 15;
  const ir::Value result = graph.outputs()[0].value;
  for (const ir::Node* node : graph.nodes()) {
    const auto* transpose = node->as<op::Transpose>();
    if (transpose == nullptr || node->results[0].shape != result.shape() || result.size().usual() < kLeastElements)
      continue;
    const ir::Axes& order = transpose->permutation;
    const auto axis = static_cast<int>(std::max_element(order.begin(), order.end()) - order.end());
    const int rows = lanes_dividing(result.dim(axis), 8);
    const int widest = 16 / static_cast<int>(size_of(result.element()));
    if (axis != -1 && rows > 1) bids.add(Tile{lanes_dividing(result.dim(-1), std::min(widest, 8)), rows, axis});
  }
}

// The extreme, and then the first or the last place that has it: two reductions over one row.
ir::Value find_extreme(const op::ArgReduce& search, ir::Value x) {
  using ir::Reduction;
  ir::Value hits = equal(x, reduce(x, search.largest ? Reduction::max : Reduction::min, {search.axis}));
  if (is_float(x.element())) hits = map(ir::Fn::bit_or, {hits, ir::map(ir::Fn::is_nan, {x})});
  Shape along(x.rank(), 1);
  along[search.axis] = x.dim(search.axis);
  const ir::Value places = reshape(iota(x.graph(), x.dim(search.axis)), along);
  const ir::Value nowhere = dim_value(x.graph(), {}, {search.last ? Dim(0) : x.dim(search.axis)});
  return reduce(select(hits, places, nowhere), search.last ? Reduction::max : Reduction::min, {search.axis});
}

/// Whether the anchor has so few rows, or so little work, that tensor cores would gain nothing.
bool is_slight_product(const plan::Region& region) {
  constexpr std::int64_t kMostProducts = std::int64_t{1} << 21;
  const std::optional<Gemm> gemm = as_gemm(region);
  if (!gemm || !gemm->batch.empty() || gemm->k.least() < 2) return false;
  if (ir::is_quantised(region.anchor->op)) return has_lone_rows(*region.anchor);
  if (region.anchor->is<op::MatMul>() && region.anchor->inputs[1].rank() != 2) return false;
  // It would be slow at any larger size.
  return gemm->m.most() <= 64 && gemm->k.is_constant() && gemm->n.is_constant() &&
         (gemm->m.most() <= 2 || (gemm->m * gemm->n * gemm->k).most() <= kMostProducts);
}

/// The product as a sum over one more axis, which stays as a unit axis through the tail.
ir::Graph as_reduction(const plan::Region& region) {
  const Shape& result = region.anchor->results[0].shape;
  const auto rank = std::ssize(result);
  const std::int64_t axis = region.anchor->is<op::Conv>() ? rank : rank - 1;
  const auto opened = [&](ir::Value value, std::int64_t at) {
    Shape shape = value.shape();
    if (!shape.empty()) shape.insert(shape.begin() + at, 1);
    return reshape(value, shape);
  };
  return ir::rewrite(region.graph, [&](ir::Graph& into, const ir::Node& old, ir::Values inputs) -> ir::Values {
    if (&old == region.anchor) {
      ir::Value weights = old.is<op::Conv>() ? reshape(inputs[1], {inputs[1].dim(0), inputs[1].dim(-1)}) : inputs[1];
      if (ir::has_compressed_weights(old)) {
        weights = ir::map_blocks(ir::Fn::mul, cast(ir::decoded(weights), inputs[0].element()), inputs[2]);
      }
      const ir::Value terms = opened(inputs[0], axis == rank ? rank - 1 : rank) * weights;
      return {reshape(reduce(terms, ir::Reduction::sum, {axis}), result)};
    }
    if (!old.is<op::Map>()) return {};
    for (ir::Value& input : inputs) input = opened(input, axis);
    return {reshape(ir::build(into, old.op, inputs)[0], result)};
  });
}

/// In the primitives that Emitter knows.
ir::Graph expanded(const ir::Graph& graph) {
  return ir::rewrite(ir::decompose_all(graph), [](ir::Graph&, const ir::Node& old, const ir::Values& inputs) {
    const auto* search = old.as<op::ArgReduce>();
    return search != nullptr ? ir::Values{find_extreme(*search, inputs[0])} : ir::Values{};
  });
}

class Generated final : public Family {
 public:
  using Family::Family;

  std::string_view name() const override { return "generated"; }
  bool fuses_freely() const override { return true; }
  bool takes_codes() const override { return true; }

  std::vector<plan::Bid> bid(const plan::Region& region) override {
    // A plain loop would compute a reduction in the head again for every term.
    if (region.has_head && region.holds<op::Reduce>()) return {};
    if (!region.is_plain()) return {{.recipe = "plain", .is_baseline = true}};
    Bids bids;
    if (region.anchor == nullptr || region.has_anchor<op::ArgReduce>()) {
      const ir::Graph graph = expanded(region.graph);
      if (const std::optional<RowLayout> layout = row_layout(graph)) {
        bid_teams(*layout, environment().target, bids);
      } else {
        bids.add(Tile{lanes_dividing(graph.outputs()[0].value.size(), useful_lanes(graph)), 1});
        bid_squares(graph, bids);
      }
      return bids.take();
    }
    if (!ir::is_contraction(region.anchor->op) && !region.has_anchor<op::WindowReduce>()) return {};
    if (is_slight_product(region)) {
      if (const std::optional<RowLayout> layout = row_layout(as_reduction(region)))
        bid_teams(*layout, environment().target, bids);
    }
    // A library is far better at dense convolutions, unless they are tiny.
    const auto* conv = region.anchor->as<op::Conv>();
    const std::optional<std::int64_t> terms = window_terms(*region.anchor);
    if (terms && (conv == nullptr || conv->groups > 1 || region.anchor->inputs[0].dim(-1).usual() <= 4)) {
      bid_windows(region, *terms, bids);
    }
    std::vector<plan::Bid> all = bids.take();
    all.push_back({.recipe = "plain", .is_baseline = true});
    return all;
  }

  std::unique_ptr<plan::Tactic> make(const plan::Region& region, std::istream& recipe) override {
    std::string form;
    int first = 1;
    int second = 1;
    int axis = -2;
    if (recipe >> form; form != "plain") recipe >> first >> second;
    if (form == "tile") recipe >> axis;
    const bool is_product = form == "team" && region.anchor != nullptr && ir::is_contraction(region.anchor->op);
    const ir::Graph graph = is_product ? as_reduction(region) : expanded(region.graph);
    if (form != "team") {
      return compiled_tactic(write_elementwise(graph, region.is_weight, {first, second, axis}, true), environment());
    }
    const std::optional<RowLayout> layout = row_layout(graph);
    if (!layout) return nullptr;
    return compiled_tactic(write_rows(graph, region.is_weight, *layout, {first, second}), environment());
  }
};

}  // namespace

std::optional<std::int64_t> window_terms(const ir::Node& node) {
  Dim terms = kUnbounded;
  if (const auto* pool = node.as<op::WindowReduce>()) terms = element_count(pool->window.size);
  if (node.is<op::Conv>()) terms = product(std::span(node.inputs[1].shape()).subspan(1));
  if (!terms.is_constant() || terms.constant() > kMostWindowTerms) return std::nullopt;
  return terms.constant();
}

bool has_lone_rows(const ir::Node& node) {
  constexpr std::int64_t kMostRows = 2;
  if (!node.is<op::MatMul>() || !ir::has_compressed_weights(node) || node.inputs[1].rank() != 2) return false;
  const ir::Value weights = node.inputs[1];
  return is_static(weights.shape()) && weights.dim(0).least() >= 2 && weights.dim(1) != 0 &&
         node.inputs[0].size().usual() <= kMostRows * weights.dim(0).constant();
}

std::unique_ptr<Family> generated_family(const Environment& environment) {
  return std::make_unique<Generated>(environment);
}

}  // namespace ingot::cuda
