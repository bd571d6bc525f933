// The launchers of kernels/attention.cuh and kernels/attention_hopper.cuh. Recipes: "mma WARPS SLABS" and
// "wgmma GROUPS KEYS".
#include <algorithm>

#include "backends/cuda/codegen/ends.h"
#include "backends/cuda/codegen/types.h"
#include "backends/cuda/tactics/family.h"
#include "base/dtype.h"
#include "base/error.h"

namespace ingot::cuda {
namespace {

constexpr std::int64_t kVector = 8;
constexpr std::int64_t kDeepest = 128;
constexpr int kKeysPerTile = 64;
constexpr std::size_t kBias = 3;
constexpr std::size_t kSpans = 4;

/// What an Attention and a PackedAttention have in common.
struct Problem {
  explicit Problem(const ir::Node& node) : is_packed(node.is<ir::op::PackedAttention>()), heads(node.inputs[0].dim(2)) {
    const auto* packed = node.as<ir::op::PackedAttention>();
    attention = is_packed ? packed->each : *node.as<ir::op::Attention>();
    sequences = node.inputs[is_packed ? kSpans : 0].dim(0);
    queries = is_packed ? packed->longest : node.inputs[0].dim(1);
    keys = is_packed ? packed->longest : node.inputs[1].dim(1);
  }

  bool is_packed;
  Dim heads;
  ir::op::Attention attention;
  Dim sequences;
  Dim queries;
  Dim keys;
};

bool is_whole_vectors(const Dim& dim) { return dim.known_factor() % kVector == 0; }

std::int64_t deepest(const ir::Node& node) {
  return std::max(node.inputs[0].dim(-1).constant(), node.inputs[2].dim(-1).constant());
}

std::string head_view(const plan::Region& region, std::size_t operand, Code& code) {
  const ir::Value value = region.anchor->inputs[operand];
  plan::Strided view = plan::strided(value).value();
  view.strides.resize(4, 0);
  if (operand != kBias) std::swap(view.strides[1], view.strides[2]);
  std::string text = fmt::format("{{p.x{} + {}", region.operand_index(view.base), code.size(view.offset));
  for (const Dim& stride : view.strides) text += ", " + code.size(stride);
  return text + "}";
}

struct Division {
  int warps = 0;
  int slabs = 0;
  int keys = 0;

  int queries() const { return warps * slabs * 16; }
  Dim blocks(const Problem& problem) const {
    return ceil_div(problem.queries, queries()) * problem.heads * problem.sequences;
  }
};

/// The arguments that both kernels' templates start with.
std::string template_arguments(const ir::Node& node, const Division& division) {
  const Problem problem(node);
  const bool has_bias = node.inputs.size() > kBias;
  return fmt::format("{}, {}, AttentionOptions{{{}, {}, {}, {}, {}, {}, {}, {}, {}}}",
                     storage_type(node.inputs[0].element()), storage_type(node.inputs[has_bias ? kBias : 0].element()),
                     node.inputs[0].dim(-1).constant(), node.inputs[2].dim(-1).constant(), division.warps,
                     division.slabs, division.keys, has_bias, problem.attention.causal,
                     problem.attention.zero_masked_rows, problem.is_packed);
}

/// The arguments and the tail, which it defines.
std::string arguments(const plan::Region& region, Code& code) {
  const ir::Node& node = *region.anchor;
  const Problem problem(node);
  const bool has_tail = region.graph.outputs()[0].value != node.result();
  if (has_tail) write_tail(code, region, kVector);
  std::string text;
  for (std::size_t operand = 0; operand <= kBias; ++operand) {
    text += (operand < node.inputs.size() ? head_view(region, operand, code) : "{}") + ", ";
  }
  text += has_tail ? "nullptr" : "p.y";
  for (const Dim& size :
       {problem.heads, floor_div(problem.heads, node.inputs[1].dim(2)), problem.queries, problem.keys}) {
    text += fmt::format(", int({})", code.size(size));
  }
  return fmt::format("{{{}, {}, {}}}, {}", text, literal(DType::float32, problem.attention.scale),
                     problem.is_packed ? operand(region, kSpans) : "nullptr", has_tail ? "tail" : "nullptr");
}

Program write_for_warps(const plan::Region& region, const Division& division) {
  const ir::Node& node = *region.anchor;
  Code code;
  code.line(fmt::format("attend<Attention<{}>>({});", template_arguments(node, division), arguments(region, code)));
  Program program =
      make_program(region.graph, code, "attention.cuh", division.blocks(Problem(node)), division.warps * 32);
  const int pitch = static_cast<int>(deepest(node) + 15) / 16 * 32 + 16;
  program.shared_bytes = (division.queries() + 4 * division.keys) * pitch;
  return program;
}

// The copy engine cannot repeat an element, so no stride may be 0, even for some sizes only. One that divides the size
// of the whole is 0 only if there is nothing to read.
bool suits_copy_engine(const ir::Node& node) {
  return std::all_of(node.inputs.begin(), node.inputs.begin() + kBias, [](ir::Value operand) {
    const plan::Strided view = plan::strided(operand).value();
    for (std::int64_t axis = 0; axis < 3; ++axis) {
      const Dim& stride = view.strides[axis];
      if (operand.dim(axis) == 1 || stride.least() > 0) continue;
      if (stride == 0 || stride.least() < 0 || !exact_div(view.base.size(), stride)) return false;
    }
    return true;
  });
}

Program write_for_warp_groups(const plan::Region& region, const Division& division) {
  constexpr int kProcessorBytes = 228 << 10;
  constexpr int kOtherBytes = 1024 + 128;  // The driver's and the barriers'.
  const ir::Node& node = *region.anchor;
  const int row = deepest(node) <= 32 ? 32 : 64;
  const int pitch = deepest(node) > 64 ? 256 : 2 * row;
  const int registers = (division.keys * 3 / 4 + pitch / 4 + 40 + 7) / 8 * 8;
  const int least_bytes = (division.queries() + 4 * division.keys) * pitch + kOtherBytes;
  const int resident = std::max(1, std::min(2048 / registers / division.warps, kProcessorBytes / least_bytes));
  const int room = kProcessorBytes / resident - kOtherBytes - division.queries() * pitch;
  const auto tiles = ceil_div(Problem(node).keys, division.keys).most();
  const auto stages = std::clamp<std::int64_t>(std::min<std::int64_t>(room / (2 * division.keys * pitch), tiles), 1, 6);

  Code code;
  code.line(fmt::format("attend<HopperAttention<{}, {}>>({}, maps.at);", template_arguments(node, division), stages,
                        arguments(region, code)));
  Program program = make_program(region.graph, code, "attention_hopper.cuh", division.blocks(Problem(node)),
                                 division.warps * 32, {.maps = 3, .resident = resident});
  program.shared_bytes = static_cast<int>(division.queries() + 2 * stages * division.keys) * pitch + 128;
  program.views = [&region, division, row](const Bindings& bindings) {
    std::vector<TensorView> views;
    for (const ir::Value operand : std::span(region.anchor->inputs).first(kBias)) {
      const plan::Strided view = plan::strided(operand).value();
      const Ints sizes = evaluate(operand.shape(), bindings);
      const Ints strides = evaluate(view.strides, bindings);
      views.push_back({region.operand_index(view.base),
                       view.offset.evaluate(bindings),
                       {sizes[3], sizes[1], sizes[2], sizes[0]},
                       {strides[1], strides[2], strides[0]},
                       {row, views.empty() ? division.queries() : division.keys, 1, 1}});
    }
    return views;
  };
  return program;
}

// Small tiles of keys leave room for more warps. Large ones cost less for each key, if the keys fill them.
std::vector<int> keys_per_tile(const ir::Node& node) {
  const std::int64_t keys = std::max<std::int64_t>(Problem(node).keys.usual(), 1);
  std::vector<int> choices{kKeysPerTile};
  for (const std::int64_t most : {128, deepest(node) <= 64 ? 208 : 128}) {
    const std::int64_t tiles = (keys + most - 1) / most;
    const auto even = static_cast<int>((keys + 16 * tiles - 1) / (16 * tiles) * 16);
    if (even > choices.back()) choices.push_back(even);
  }
  return choices;
}

class FusedAttention final : public Family {
 public:
  using Family::Family;

  std::string_view name() const override { return "attention"; }

  std::vector<plan::Bid> bid(const plan::Region& region) override {
    if (!region.has_anchor<ir::op::Attention>() && !region.has_anchor<ir::op::PackedAttention>()) return {};
    const Problem problem(*region.anchor);
    const bool fills_gpu = Division{4, 1}.blocks(problem).usual() >= environment().target.processors;
    const bool is_shallow = deepest(*region.anchor) <= 64;
    std::vector<plan::Bid> bids;
    const auto add = [&](const std::string& recipe) { bids.push_back({recipe, static_cast<int>(bids.size())}); };
    if (environment().target.has_warp_groups() && suits_copy_engine(*region.anchor)) {
      for (const int keys : keys_per_tile(*region.anchor)) {
        add(fmt::format("wgmma 1 {}", keys));
        // Two groups halve the reading of keys, which pays only for long or deep heads.
        if (fills_gpu && (problem.queries.usual() > 512 || !is_shallow)) add(fmt::format("wgmma 2 {}", keys));
      }
    }
    add("mma 4 1");
    if (!fills_gpu) add("mma 2 1");
    if (fills_gpu && is_shallow) add("mma 4 2");
    return bids;
  }

  std::unique_ptr<plan::Tactic> make(const plan::Region& region, std::istream& recipe) override {
    std::string form;
    int first = 0;
    int second = 0;
    if (!(recipe >> form >> first >> second)) return nullptr;
    return compiled_tactic(form == "mma" ? write_for_warps(region, {first, second, kKeysPerTile})
                                         : write_for_warp_groups(region, {4 * first, 1, second}),
                           environment());
  }
};

}  // namespace

bool attention_takes(const ir::Node& node, const Target& target) {
  const auto fits = [](const Dim& depth) {
    return depth.is_constant() && depth != 0 && is_whole_vectors(depth) && depth.constant() <= kDeepest;
  };
  return target.capability >= 80 && is_half(node.results[0].element) && fits(node.inputs[0].dim(-1)) &&
         fits(node.inputs[2].dim(-1));
}

bool attention_reads(std::size_t operand, const plan::Strided& view) {
  if (operand == kSpans) return false;
  return operand == kBias || (view.strides.back() == 1 && is_whole_vectors(view.offset) &&
                              std::all_of(view.strides.begin(), view.strides.end() - 1, is_whole_vectors));
}

std::unique_ptr<Family> attention_family(const Environment& environment) {
  return std::make_unique<FusedAttention>(environment);
}

}  // namespace ingot::cuda
