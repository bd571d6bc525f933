// The launcher of kernels/excite.cuh: the gate of a squeeze-and-excitation, on Hopper. Recipe: "BLOCKS THREADS".
#include <algorithm>
#include <cstring>

#include "backends/cuda/codegen/emitter.h"
#include "backends/cuda/codegen/ends.h"
#include "backends/cuda/tactics/family.h"
#include "base/error.h"
#include "ir/builder.h"

namespace ingot::cuda {
namespace {

namespace op = ir::op;
using ir::Value;

constexpr std::int64_t kMostWeightBytes = 96 << 10;  // Of one block.
constexpr std::int64_t kMostHidden = 256;
constexpr std::int64_t kNarrowestSlice = 32;  // Channels, so that whole sectors are read.

std::int64_t divided_up(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }

Value below_reshapes(Value value) {
  while (value.as<op::Reshape>() != nullptr) value = value.node().inputs[0];
  return value;
}

/// Whether it multiplies one vector for each image by a weight.
bool is_dense_layer(const ir::Node& node, const Dim& images) {
  const Value x = node.inputs[0];
  const Value y = node.result();
  const auto* conv = node.as<op::Conv>();
  if (conv != nullptr && conv->window.before != Shape(conv->window.before.size(), 0)) return false;
  return node.inputs[1].as<op::Input>() != nullptr && node.inputs[1].size() == x.dim(-1) * y.dim(-1) &&
         x.size() == images * x.dim(-1) && y.size() == images * y.dim(-1);
}

struct Gate {
  const ir::Node* pool = nullptr;
  const ir::Node* first = nullptr;
  Value activated;  ///< The end of the first product's tail.
  Dim images;
  Dim positions;
  std::int64_t channels = 0;
  std::int64_t hidden = 0;
  std::int64_t columns = 0;
};

std::optional<Gate> gate_of(const plan::Region& region) {
  if (!region.has_head || !region.holds<op::Reduce>()) return std::nullopt;
  const auto& nodes = region.graph.nodes();
  Gate gate{.activated = below_reshapes(region.anchor->inputs[0])};
  gate.first = *std::find_if(nodes.begin(), nodes.end(),
                             [](const ir::Node* node) { return node->is<op::Conv>() || node->is<op::MatMul>(); });
  gate.pool = &below_reshapes(gate.first->inputs[0]).node();
  const auto* reduce = gate.pool->as<op::Reduce>();
  if (reduce == nullptr || (reduce->reduction != ir::Reduction::mean && reduce->reduction != ir::Reduction::sum)) {
    return std::nullopt;
  }
  const Value x = gate.pool->inputs[0];
  if (x.rank() < 3 || reduce->axes != ir::axes_from(1, x.rank() - 1)) return std::nullopt;
  gate.images = x.dim(0);
  gate.positions = product(std::span(x.shape()).subspan(1, x.rank() - 2));
  const bool ends_tail = gate.activated.as<op::Map>() != nullptr || &gate.activated.node() == gate.first;
  if (!ends_tail || !is_dense_layer(*gate.first, gate.images) || !is_dense_layer(*region.anchor, gate.images) ||
      x.dim(-1) != gate.first->inputs[0].dim(-1) || x.dim(-1).known_factor() % 8 != 0 ||
      gate.activated.dim(-1) != region.anchor->inputs[0].dim(-1) || !region.counts().empty()) {
    return std::nullopt;
  }
  gate.channels = x.dim(-1).constant();
  gate.hidden = gate.activated.dim(-1).constant();
  gate.columns = region.anchor->result().dim(-1).constant();
  return gate;
}

/// How a cluster divides an image. Its blocks take `slices` shares of the channels times shares of the positions.
struct Division {
  Division(const Gate& gate, int blocks, int threads) : blocks(blocks), threads(threads), hidden(gate.hidden) {
    while (slices < blocks && gate.channels >= 2 * kNarrowestSlice * slices) slices *= 2;
    slice_width = 8 * divided_up(gate.channels / 8, slices);
    share_width = divided_up(gate.columns, blocks);
  }

  std::int64_t first_elements() const { return hidden * slice_width; }
  std::int64_t second_elements() const { return 8 * divided_up(share_width * hidden, 8); }
  std::int64_t weight_bytes() const { return 2 * (first_elements() + second_elements()); }
  bool is_possible() const {
    return std::max(slice_width, share_width) <= threads && hidden <= kMostHidden && weight_bytes() <= kMostWeightBytes;
  }

  int blocks;
  int threads;
  std::int64_t hidden;
  int slices = 1;
  std::int64_t slice_width = 0;
  std::int64_t share_width = 0;  ///< The second product's columns in one block.
};

/// Cuts weights, seen as [column, depth], into `count` tiles of `tile` that lie along `axis`, `pitch` elements apart.
Tensor tiled(const Tensor& given, const ir::Node& product, std::size_t axis, std::int64_t count, const Ints& tile,
             std::int64_t pitch) {
  const Tensor weights = product.is<op::Conv>() ? given : transposed(given, Ints{1, 0});
  const std::int64_t depth = weights.shape().back();
  Tensor tiles(given.type(), {count, pitch});
  std::memset(tiles.data(), 0, tiles.bytes());
  for (std::int64_t column = 0; column < weights.shape().front(); ++column) {
    for (std::int64_t at = 0; at < depth; ++at) {
      const std::int64_t index = axis == 0 ? column / tile[0] : at / tile[1];
      tiles.data<std::uint16_t>()[index * pitch + column % tile[0] * tile[1] + at % tile[1]] =
          weights.data<std::uint16_t>()[column * depth + at];
    }
  }
  return tiles;
}

void write_input(Code& code, const plan::Region& region, const Gate& gate) {
  const Value x = gate.pool->inputs[0];
  Emitter emitter(code, region.graph, region.is_weight, 8);
  code.open_scope("const auto input = [&](int image, int position, int channel, bool is_real) {");
  const Index row = code.variable("image", gate.images) * gate.positions + code.variable("position", gate.positions);
  const Index first = row * gate.channels + code.variable("unsigned(channel) / 8", gate.channels / 8) * 8;
  std::string elements;
  for (int lane = 0; lane < 8; ++lane) {
    const std::string element = emitter.element(x, code.coordinates_of(first + lane, x.shape()), "is_real");
    elements += emitter.choose(x.element(), "is_real", element, "0") + ", ";
  }
  code.line(fmt::format("return Vector<float, 8>{{{{{}}}}};", elements));
  code.close_scope("};");
}

Program write_excite(const plan::Region& region, const Gate& gate, const Division& division) {
  const std::size_t first = region.operand_index(gate.first->inputs[1]);
  const std::size_t second = region.operand_index(region.anchor->inputs[1]);
  Code code;
  write_input(code, region, gate);
  write_inner_tail(code, region, "inner", *gate.first, gate.activated);
  write_tail(code, region, 1);
  const bool is_mean = gate.pool->as<op::Reduce>()->reduction == ir::Reduction::mean;
  code.line(fmt::format(
      "excite<{}, ExciteOptions{{{}, {}, {}, {}, {}, {}, {}, {}}}>(p.x{}, p.x{}, {}, 1.0F / {}, input, inner, tail);",
      storage_type(gate.first->results[0].element), division.threads, division.blocks, division.slices, gate.channels,
      gate.hidden, gate.columns, division.slice_width, division.share_width, first, second, code.size(gate.positions),
      code.size(is_mean ? gate.positions : 1)));

  Program program = make_program(region.graph, code, "excite.cuh", gate.images * division.blocks, division.threads,
                                 {.cluster = division.blocks});
  program.shared_bytes = static_cast<int>(division.weight_bytes());
  program.packers[first] = [division, product = gate.first](const Tensor& weights) {
    return tiled(weights, *product, 1, division.slices, {division.hidden, division.slice_width},
                 division.first_elements());
  };
  program.packers[second] = [division, product = region.anchor](const Tensor& weights) {
    return tiled(weights, *product, 0, division.blocks, {division.share_width, division.hidden},
                 division.second_elements());
  };
  return program;
}

class Excite final : public Family {
 public:
  using Family::Family;

  std::string_view name() const override { return "excite"; }
  bool fuses_freely() const override { return true; }

  std::vector<plan::Bid> bid(const plan::Region& region) override {
    const std::optional<Gate> gate = gate_of(region);
    if (!gate) return {};
    std::vector<plan::Bid> bids;
    for (const auto& [blocks, threads] : kForms) {
      if (!Division(*gate, blocks, threads).is_possible()) continue;
      bids.push_back({.recipe = fmt::format("{} {}", blocks, threads), .rank = static_cast<int>(bids.size())});
    }
    return bids;
  }

  std::unique_ptr<plan::Tactic> make(const plan::Region& region, std::istream& recipe) override {
    const std::optional<Gate> gate = gate_of(region);
    std::pair<int, int> form;
    recipe >> form.first >> form.second;
    if (!gate || std::find(kForms.begin(), kForms.end(), form) == kForms.end()) return nullptr;
    const Division division(*gate, form.first, form.second);
    return division.is_possible() ? compiled_tactic(write_excite(region, *gate, division), environment()) : nullptr;
  }

 private:
  static constexpr std::array<std::pair<int, int>, 4> kForms{{{8, 512}, {8, 256}, {4, 512}, {2, 1024}}};
};

}  // namespace

std::unique_ptr<Family> excite_family(const Environment& environment) { return std::make_unique<Excite>(environment); }

}  // namespace ingot::cuda
