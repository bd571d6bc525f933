#include "backends/cuda/codegen/ends.h"

#include <algorithm>
#include <ranges>

#include "backends/cuda/codegen/emitter.h"
#include "base/error.h"

namespace ingot::cuda {
namespace {

namespace op = ir::op;
using ir::Value;

Dim rows_of(const Shape& shape) { return product(std::span(shape).first(shape.size() - 1)); }

/// The coordinates of each lane in the product's result, from the lambda's `row` and `column`.
std::vector<Coordinates> places_in(Code& code, const Shape& shape, int lanes) {
  const Index first =
      code.variable("row", rows_of(shape)) * shape.back() +
      code.variable(fmt::format("unsigned(column) / {}", lanes), floor_div(shape.back(), lanes)) * lanes;
  std::vector<Coordinates> places(lanes);
  for (int lane = 0; lane < lanes; ++lane) places[lane] = code.coordinates_of(first + lane, shape);
  return places;
}

/// Asks for all that the Maps between `product` and `last` read from elsewhere.
void load_operands(Emitter& emitter, const ir::Node& product, Value last, const Coordinates& at) {
  const auto& nodes = last.graph().nodes();
  for (std::size_t id = product.id + 1; id <= last.node().id; ++id) {
    if (!nodes[id]->is<op::Map>()) continue;
    for (const Value operand : nodes[id]->inputs) {
      if (operand.as<op::Map>() != nullptr || &operand.node() == &product) continue;
      emitter.element(operand, operand.rank() == 0 ? Coordinates{} : at, kAlways);
    }
  }
}

/// Where an element goes through views, which are listed from the last to the first.
Coordinates moved(Code& code, Coordinates at, const std::vector<const ir::Node*>& views) {
  for (const ir::Node* view : std::views::reverse(views)) {
    if (const auto* transpose = view->as<op::Transpose>()) {
      const Coordinates before = at;
      for (std::size_t axis = 0; axis < at.size(); ++axis) at[axis] = before[transpose->permutation[axis]];
    } else {
      at = code.coordinates_of(code.position_of(at, dense_strides(view->inputs[0].shape())), view->results[0].shape);
    }
  }
  return at;
}

/// How many lanes at a time lie side by side, at an aligned position.
std::size_t run_length(const std::vector<Index>& positions) {
  const auto holds = [&](std::size_t length) {
    for (std::size_t lane = 0; lane < positions.size(); ++lane) {
      const Index& first = positions[lane - lane % length];
      const auto size = static_cast<std::int64_t>(length);
      if (first.common_factor() % size != 0 || first.constant % size != 0 || positions[lane].terms != first.terms ||
          positions[lane].constant != first.constant + static_cast<std::int64_t>(lane % length)) {
        return false;
      }
    }
    return true;
  };
  std::size_t length = positions.size();
  while (!holds(length)) length /= 2;
  return length;
}

}  // namespace

void write_head(Code& code, const plan::Region& region) {
  const ir::Node& anchor = *region.anchor;
  const Value x = anchor.inputs[0];
  const Shape& result = anchor.results[0].shape;
  const Shape& weights = anchor.inputs[1].shape();
  const Shape extents = anchor.is<op::Conv>() ? Shape(weights.begin() + 1, weights.end()) : Shape{x.dim(-1)};
  const Dim depth = product(extents);
  const int lanes = 16 / static_cast<int>(size_of(x.element()));

  Emitter emitter(code, region.graph, region.is_weight, lanes);
  code.open_scope("const auto head = [&](int row, int depth, bool is_wanted) {");
  Coordinates at = code.coordinates_of(code.variable("row", rows_of(result)), Shape(result.begin(), result.end() - 1));
  at.emplace_back();
  const Index first = code.variable("unsigned(depth) / 8", ceil_div(depth, lanes)) * lanes;
  // What follows takes `first` to be within its range.
  code.line(fmt::format("is_wanted &= depth < {};", code.size(ceil_div(depth, lanes) * 8)));
  std::string elements;
  for (int lane = 0; lane < lanes; ++lane) {
    const Guard guard = code.both("is_wanted", code.is_within(first + lane, depth));
    std::string element;
    if (anchor.is<op::Conv>()) {
      element = emitter.under_tap(anchor, at, code.coordinates_of(first + lane, extents), guard);
    } else {
      at.back() = first + lane;
      element = emitter.choose(x.element(), guard, emitter.element(x, at, guard), "0");
    }
    elements += (lane == 0 ? "" : ", ") + element;
  }
  const std::string pack = lanes == 8 ? fmt::format("pack_eight<{}>", storage_type(x.element())) : "pack_sixteen";
  code.line(fmt::format("return {}({});", pack, elements));
  code.close_scope("};");
}

void write_scale(Code& code, const plan::Region& region) {
  const ir::Node& anchor = *region.anchor;
  const Shape& weights = anchor.inputs[1].shape();
  const Shape extents = anchor.is<op::Conv>() ? Shape(weights.begin() + 1, weights.end()) : Shape{weights[0]};
  const Dim depth = product(extents);
  Emitter emitter(code, region.graph, region.is_weight, 1);
  code.open_scope("const auto scale = [&](int column, int depth) {");
  Coordinates at =
      code.coordinates_of(code.variable(fmt::format("min(depth, {})", depth.constant() - 1), depth), extents);
  at.insert(anchor.is<op::Conv>() ? at.begin() : at.end(), code.variable("column", anchor.result().dim(-1)));
  code.line(fmt::format("return {};", emitter.scale_of(anchor, at, kAlways)));
  code.close_scope("};");
}

void write_tail(Code& code, const plan::Region& region, int lanes) {
  const Value result = region.graph.outputs()[0].value;
  Value last = region.moves_result ? result.node().inputs[0] : result;
  std::vector<const ir::Node*> views;
  for (; &last.node() != region.anchor && last.as<op::Map>() == nullptr; last = last.node().inputs[0]) {
    views.push_back(&last.node());
  }

  Emitter emitter(code, region.graph, region.is_weight, lanes);
  code.open_scope("const auto tail = [&](auto row, int column, bool is_real) {");
  const std::vector<Coordinates> places = places_in(code, last.shape(), lanes);
  for (const Coordinates& at : places) load_operands(emitter, *region.anchor, last, at);
  code.line(fmt::format("return [=, &p](const {}* sums) {{", arithmetic_type(region.anchor->results[0].element)));
  std::vector<std::string> elements(lanes);
  std::vector<Index> positions(lanes);
  for (int lane = 0; lane < lanes; ++lane) {
    emitter.define(region.anchor->result(), places[lane], fmt::format("sums[{}]", lane));
    const Coordinates at = moved(code, places[lane], views);
    if (!views.empty()) emitter.define(views.front()->result(), at, emitter.element(last, places[lane], kAlways));
    elements[lane] = emitter.element(result, at, kAlways);
    positions[lane] = code.position_of(at, dense_strides(result.shape()));
  }
  const auto length = static_cast<int>(run_length(positions));
  for (int lane = 0; lane < lanes; lane += length) {
    emitter.store(positions[lane], {elements.begin() + lane, elements.begin() + lane + length}, "is_real");
  }
  code.close_scope("}; };");
}

void write_inner_tail(Code& code, const plan::Region& region, const std::string& name, const ir::Node& product,
                      Value last) {
  Emitter emitter(code, region.graph, region.is_weight, 1);
  code.open_scope(fmt::format("const auto {} = [&](int row, int column) {{", name));
  const Coordinates at = places_in(code, last.shape(), 1)[0];
  load_operands(emitter, product, last, at);
  code.line("return [=, &p](float sum) {");
  emitter.define(product.result(), at, "sum");
  code.line(fmt::format("return {};", emitter.element(last, at, kAlways)));
  code.close_scope("}; };");
}

}  // namespace ingot::cuda
