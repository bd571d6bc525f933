// Inputs for a probe that has no samples.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <ranges>

#include "base/dtype.h"
#include "ir/nested.h"
#include "ir/traits.h"
#include "passes/probe.h"

namespace ingot::passes {
namespace {

constexpr std::int64_t kMostTokens = 32;
constexpr std::int64_t kLongestAxis = 128;
constexpr std::int64_t kMostGrowth = 1024;

std::vector<Symbol> symbols_in(const Shape& dims) {
  std::vector<Symbol> symbols;
  for (const Dim& dim : dims) dim.collect_symbols(symbols);
  return symbols;
}

bool is_bound(const Shape& dims, const Bindings& bindings) {
  const std::vector<Symbol> symbols = symbols_in(dims);
  return std::all_of(symbols.begin(), symbols.end(), [&](const Symbol& x) { return bindings.contains(x.name); });
}

bool is_broken(const Check& check, const Bindings& bindings) {
  return is_bound({check.left, check.right}, bindings) && !check.holds(bindings);
}

/// Changes one size so that the check holds. None changes twice.
bool mend(const Check& check, Bindings& bindings, std::set<std::string>& mended) {
  const std::int64_t gap = std::abs(check.left.evaluate(bindings) - check.right.evaluate(bindings));
  for (const std::int64_t step : {gap, -gap}) {
    for (const Symbol& symbol : symbols_in({check.left, check.right})) {
      std::int64_t& size = bindings[symbol.name];
      size += step;
      const bool fits = size >= std::max<std::int64_t>(symbol.least, 1) && size <= symbol.most;
      if (fits && check.holds(bindings) && mended.insert(symbol.name).second) return true;
      size -= step;
    }
  }
  return false;
}

/// By value id, the fewest rows of any table that the value indexes as it is; `kUnbounded` if there is none.
Ints rows_indexed(const Graph& graph) {
  Ints rows(graph.value_count(), kUnbounded);
  for (const Node* each : std::views::reverse(graph.nodes())) {
    const Node& node = *each;
    const auto limit = [&](std::size_t operand, std::int64_t most) {
      rows[node.inputs[operand].id()] = std::min(rows[node.inputs[operand].id()], most);
    };
    if (ir::is_view(node.op) || node.is(Fn::cast)) limit(0, rows[node.first_value]);
    if (const auto* gather = node.as<op::Gather>()) {
      for (std::int64_t operand = 1; operand < std::ssize(node.inputs); ++operand) {
        limit(operand, node.inputs[0].dim(gather->axis + operand - 1).least());
      }
    }
    // In an If and in a Loop alike, operand i + 1 is input i.
    for (const ir::Subgraph& inner : ir::subgraphs_of(node.op)) {
      const Ints inside = rows_indexed(*inner);
      for (std::size_t index = 0; index < inner->inputs().size(); ++index) {
        limit(index + 1, inside[inner->inputs()[index].id()]);
      }
    }
  }
  return rows;
}

/// A mask whose length is its own must cover a cache and the new tokens, which often only its indices say.
void lengthen_masks(const Graph& graph, const Ints& rows, Bindings& bindings) {
  std::map<std::string, int> uses;
  std::int64_t cached = 0;
  std::int64_t tokens = 0;
  for (const Value input : graph.inputs()) {
    for (std::int64_t axis = 1; axis < input.rank(); ++axis) {
      const Symbol* symbol = input.dim(axis).symbol();
      const bool is_tokens = rows[input.id()] != kUnbounded;
      if (symbol != nullptr) ++uses[symbol->name];
      if (is_tokens) tokens = std::max(tokens, input.dim(axis).evaluate(bindings));
      if (symbol != nullptr && input.rank() > 2) cached = std::max(cached, bindings[symbol->name]);
    }
  }
  for (const Value input : graph.inputs()) {
    const Symbol* symbol = input.rank() == 2 && rows[input.id()] == kUnbounded ? input.dim(1).symbol() : nullptr;
    if (symbol == nullptr || uses[symbol->name] > 1 || tokens == 0 || cached == 0) continue;
    bindings[symbol->name] = std::clamp(cached + tokens, symbol->least, symbol->most);
  }
}

Bindings sizes_for(const Graph& graph, Seed seed, const Ints& rows, std::int64_t growth) {
  Bindings bindings;
  for (const Value input : graph.inputs()) {
    const std::int64_t longest = seed != Seed::varied             ? kUnbounded
                                 : rows[input.id()] != kUnbounded ? kMostTokens
                                                                  : kLongestAxis;
    for (std::int64_t axis = 0; axis < input.rank(); ++axis) {
      const Symbol* symbol = input.dim(axis).symbol();
      if (symbol == nullptr) continue;
      const std::int64_t size =
          axis == 0 && input.rank() > 1 ? 1 : std::clamp<std::int64_t>(symbol->usual, 1, longest) * growth;
      std::int64_t& bound = bindings.try_emplace(symbol->name, kUnbounded).first->second;
      bound = std::min(bound, std::clamp(size, symbol->least, symbol->most));
    }
  }
  if (seed == Seed::varied) lengthen_masks(graph, rows, bindings);
  std::set<std::string> mended;
  for (bool has_changed = true; has_changed;) {
    has_changed = false;
    for (const Check& check : graph.checks) {
      has_changed = (is_broken(check, bindings) && mend(check, bindings, mended)) || has_changed;
    }
  }
  return bindings;
}

/// Whether an input is too short for a window, as a few samples of sound are.
bool leaves_nothing(const Graph& graph, const Bindings& bindings) {
  return std::any_of(graph.nodes().begin(), graph.nodes().end(), [&](const Node* node) {
    if (!ir::is_one_of<op::Conv, op::WindowReduce>(node->op)) return false;
    const Shape& shape = node->results[0].shape;
    return is_bound(shape, bindings) && std::any_of(shape.begin(), shape.end(), [&](const Dim& dim) {
             return !dim.is_constant() && dim.evaluate(bindings) < 1;
           });
  });
}

Tensor seeded(Value input, const Ints& shape, Seed seed, std::int64_t rows) {
  const DType type = input.element();
  const Tensor numbers = random_tensor(DType::float32, shape, input.id() + 1);
  if (is_float(type) && seed == Seed::varied) return converted(numbers, type);
  const bool is_image = type == DType::uint8 && input.rank() > 2;
  const bool varies = seed == Seed::varied && is_integer(type) && (rows != kUnbounded || is_image);
  const auto count = static_cast<float>(std::min<std::int64_t>(rows, is_image            ? 256
                                                                     : size_of(type) > 2 ? 1 << 24
                                                                                         : 128));
  for (std::int64_t index = 0; index < numbers.size(); ++index) {
    float& number = numbers.data<float>()[index];
    const float share = std::erfc(number / std::numbers::sqrt2_v<float>) / 2;
    // A vocabulary tends to start with the tokens that begin and end a text, which draw the largest values.
    const float whole = index % 8 == 7 && !is_image ? static_cast<float>(index / 8 % 4) : std::floor(share * count);
    number = is_float(type) ? share : varies ? std::max(std::min(whole, count - 1), 0.0F) : seed != Seed::zeros ? 1 : 0;
  }
  return converted(is_coded(type) ? converted(numbers, DType::uint8) : numbers, type);
}

}  // namespace

ir::Sample seeded_sample(const Graph& graph, Seed seed) {
  const Ints rows = rows_indexed(graph);
  Bindings bindings = sizes_for(graph, seed, rows, 1);
  for (std::int64_t growth = 2; growth <= kMostGrowth && leaves_nothing(graph, bindings); growth *= 2) {
    if (Bindings larger = sizes_for(graph, seed, rows, growth); !leaves_nothing(graph, larger)) bindings = larger;
  }
  ir::Sample sample{.name = "on seeded inputs"};
  for (const Value input : graph.inputs()) {
    sample.inputs.push_back(seeded(input, evaluate(input.shape(), bindings), seed, rows[input.id()]));
  }
  return sample;
}

}  // namespace ingot::passes
