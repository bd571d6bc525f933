// The launcher of kernels/gemm.cuh: 8- and 16-bit products and convolutions by a weight, on Hopper. Recipe: a Tiling.
#include <algorithm>

#include "backends/cuda/codegen/ends.h"
#include "backends/cuda/codegen/types.h"
#include "backends/cuda/tactics/family.h"
#include "backends/cuda/tactics/wgmma_problem.h"
#include "base/dtype.h"
#include "base/error.h"

namespace ingot::cuda {
namespace {

namespace op = ir::op;

TensorView input_view(const Problem& problem, const Ints& box, const Bindings& bindings) {
  TensorView view{problem.input, problem.offset.evaluate(bindings), evaluate(problem.sizes, bindings),
                  evaluate(problem.strides, bindings), box};
  for (std::size_t axis = problem.window ? 2 : 0; axis-- > 0;) {
    const ir::Window& window = *problem.window;
    const std::int64_t reach = (window.size[axis] - 1) * window.dilations[axis];
    view.first_corner.push_back(static_cast<int>(-window.before[axis].evaluate(bindings)));
    view.last_corner.push_back(static_cast<int>(window.after[axis].evaluate(bindings) - reach));
    view.steps.push_back(window.strides[axis]);
  }
  return view;
}

/// `size` is what the tiling was chosen for; the program serves any number of rows.
Program write_gemm(const plan::Region& region, const Problem& problem, const Tiling& tiling, const ProductSize& size) {
  const DType type = region.anchor->inputs[0].element();
  Code code;
  if (problem.has_head) write_head(code, region);
  write_tail(code, region, tiling.lanes(size));
  const ir::Window window = problem.window.value_or(ir::Window{{1, 1}, {1, 1}, {1, 1}, {0, 0}, {0, 0}});
  const auto pair = [](const Ints& values) { return fmt::format("{{{}, {}}}", values[0], values[1]); };
  std::string sizes;
  for (const Dim& dim : {problem.rows, problem.height, problem.width, window.before[0], window.before[1]}) {
    sizes += fmt::format(", int({})", code.size(dim));
  }
  code.line(fmt::format(
      "Gemm<{}, GemmOptions{{{}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}}}, Windows{{{}, {}, {}, {}, {}}}>("
      "{{{}, p.x{}{}}}).run({}, tail);",
      operand_type(type), tiling.slabs, tiling.width, tiling.groups, tiling.alternates, tiling.sharers, tiling.splits,
      tiling.stages(size), tiling.lanes(size), size.depth(), problem.channels, problem.columns,
      problem.padded_columns(), tiling.head_steps(size), problem.window.has_value(), problem.is_grouped,
      pair(window.size), pair(window.strides), pair(window.dilations), problem.has_head ? "nullptr" : "maps.at",
      problem.weights, sizes, problem.has_head ? "head" : "nullptr"));

  Program program = make_program(
      region.graph, code, is_half(type) ? "gemm.cuh" : "gemm_bytes.cuh", 0, tiling.threads(),
      {.maps = problem.has_head ? 0 : 1, .resident = tiling.resident, .cluster = tiling.sharers * tiling.splits});
  program.shared_bytes = tiling.shared_bytes(size);
  if (!problem.has_head) {
    program.views = [problem, box = Ints{size.depth(), tiling.rows()}](const Bindings& bindings) {
      return std::vector{input_view(problem, box, bindings)};
    };
  }
  program.packers[problem.weights] = [=](const Tensor& weights) {
    return packed(weights, problem, size, tiling.lanes(size));
  };
  return program;
}

/// A head is computed again for each tap and each tile of columns, which may cost more than the launch that it saves.
bool head_may_pay(const plan::Region& region, ProductSize size, const Tiling& tiling) {
  constexpr double kLaunchMicroseconds = 1.5;
  constexpr double kCopiedElements = 5e5;  // In a microsecond.
  constexpr double kDoubt = 1.25;
  const double fused = tiling.microseconds(size);
  size.has_head = false;
  const double copy =
      kLaunchMicroseconds + static_cast<double>(region.anchor->inputs[0].size().usual()) / kCopiedElements;
  return fused < kDoubt * (promising_tilings(size, false).at(0).microseconds(size) + copy);
}

class Wgmma final : public Family {
 public:
  using Family::Family;

  std::string_view name() const override { return "wgmma"; }
  bool fuses_freely() const override { return true; }
  bool takes_codes() const override { return true; }

  std::vector<plan::Bid> bid(const plan::Region& region) override {
    const std::optional<Problem> problem = problem_of(region, environment().target);
    if (!problem) return {};
    const ProductSize size = problem->at(problem->rows.usual(), environment().target);
    const std::vector<Tiling> tilings = promising_tilings(size, !problem->rows.is_constant());
    if (size.has_head && (tilings.empty() || !head_may_pay(region, size, tilings[0]))) return {};
    std::vector<plan::Bid> bids;
    bids.reserve(tilings.size());
    for (const Tiling& tiling : tilings) {
      bids.push_back({.recipe = tiling.text(), .rank = static_cast<int>(bids.size())});
    }
    return bids;
  }

  // What was timed at the usual size may be poor far from it, so a dynamic region gets a tiling for each scale too.
  std::unique_ptr<plan::Tactic> make(const plan::Region& region, std::istream& recipe) override {
    const Target& target = environment().target;
    const std::optional<Problem> problem = problem_of(region, target);
    if (!problem) return nullptr;
    const ProductSize usual = problem->at(problem->rows.usual(), target);
    const std::optional<Tiling> tuned = Tiling::parse(recipe, usual);
    if (!tuned || (!problem->rows.is_constant() && tuned->lanes(usual) != 8)) return nullptr;

    std::vector<Tiling> tilings{*tuned};
    std::vector<Program> programs{write_gemm(region, *problem, *tuned, usual)};
    for (const std::int64_t rows : {128, 1024, 32768}) {
      const ProductSize size = problem->at(std::clamp(rows, problem->rows.least(), problem->rows.most()), target);
      if (size.rows < 3 * usual.rows && usual.rows < 3 * size.rows) continue;
      const Tiling tiling = promising_tilings(size, true).at(0);
      if (std::find(tilings.begin(), tilings.end(), tiling) != tilings.end()) continue;
      tilings.push_back(tiling);
      programs.push_back(write_gemm(region, *problem, tiling, size));
    }
    const auto schedule = [tilings, usual, rows = problem->rows](const Bindings& bindings) {
      ProductSize size = usual;
      size.rows = rows.evaluate(bindings);
      expect_countable_rows(size.rows);
      const auto cheaper = [&](const Tiling& a, const Tiling& b) {
        return a.microseconds(size) < b.microseconds(size);
      };
      const bool is_usual = size.rows <= usual.rows && 2 * size.rows > usual.rows;
      const std::size_t best =
          is_usual ? 0 : std::min_element(tilings.begin(), tilings.end(), cheaper) - tilings.begin();
      return Schedule{.passes = {{.program = best, .blocks = tilings[best].blocks(size)}}};
    };
    return compiled_tactic(std::move(programs), schedule, environment());
  }
};

}  // namespace

bool wgmma_fuses_freely(const ir::Node& node, const Target& target) {
  const auto* conv = node.as<op::Conv>();
  if (conv != nullptr ? conv->groups != 1 : !node.is<op::MatMul>() || node.inputs[1].rank() != 2) return false;
  const ir::Value weights = node.inputs[1];
  return target.has_warp_groups() && is_half(weights.element()) && weights.constant() != nullptr && weights.size() != 0;
}

bool wgmma_counts_rows(const ir::Node& node, const SymbolNames& counts, const Target& target) {
  const ir::Value weights = node.inputs[1];
  if (!target.has_warp_groups() || !is_half(weights.element()) || weights.constant() == nullptr || weights.rank() != 2)
    return false;
  const std::optional<plan::Strided> view = plan::strided(node.inputs[0]);
  const bool has_plain_rows = !view || (view->strides.back() == 1 && !mentions(view->offset, counts));
  return has_plain_rows && weights.size() != 0 && is_aligned(weights.dim(0), weights.element()) &&
         is_aligned(weights.dim(1), weights.element());
}

std::unique_ptr<Family> wgmma_family(const Environment& environment) { return std::make_unique<Wgmma>(environment); }

}  // namespace ingot::cuda
