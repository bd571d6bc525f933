// Operators that arrange, join or repeat all the elements of their inputs.
#include <utility>

#include "onnx/importer.h"
#include "onnx/ops/common.h"

namespace ingot::onnx {
namespace {

/// For a target that holds data: any of its elements may turn out to be 0 or -1.
Shape target_at_run_time(const Node& node, Value x, Values target, bool zero_copies) {
  ir::Graph& graph = node.graph();
  Value rest = number(graph, 1);
  for (std::int64_t i = 0; i < std::ssize(target); ++i) {
    const std::optional<Dim> known = node.known_dim(target[i]);
    if (zero_copies && i < x.rank() && (!known || *known == 0)) {
      target[i] = select(equal(target[i], 0), number(graph, x.dim(i)), target[i]);
    }
    rest = rest * abs(target[i]);
  }
  const Value inferred = number(graph, x.size()) / max(rest, 1);
  Shape shape;
  for (const Value size : target) {
    const std::optional<Dim> known = node.known_dim(size);
    const bool is_given = known && *known != -1;
    shape.push_back(node.size(is_given ? size : select(equal(size, -1), inferred, size)));
  }
  return shape;
}

/// Whether `size` depends on a symbol that the shape of `x` lacks.
bool is_foreign(const Dim& size, Value x) {
  std::vector<Symbol> symbols;
  for (const Dim& dim : x.shape()) dim.collect_symbols(symbols);
  const std::size_t own = symbols.size();
  size.collect_symbols(symbols);
  return symbols.size() > own;
}

// A size that follows from the dimensions of `x` is 0 when `x` is empty, and then means itself. That keeps the shapes
// of exported models plain.
Shape known_target(Value x, Shape target, bool zero_copies) {
  const std::string given = to_string(target);
  Dim rest = 1;
  Dim* inferred = nullptr;
  for (std::int64_t i = 0; i < std::ssize(target); ++i) {
    if (zero_copies && target[i] == 0) {
      if (i >= x.rank()) {
        invalid("cannot reshape {} to {}: there is no axis {} to copy", to_string(x.shape()), given, i);
      }
      target[i] = x.dim(i);
    } else if (zero_copies && i < x.rank() && target[i].least() <= 0 && is_foreign(target[i], x)) {
      x.graph().require(0, Check::Relation::at_most, target[i], "a size that is not a constant must not be negative");
      target[i] = max(target[i], (1 - min(target[i], 1)) * x.dim(i));
    }
    if (target[i] != -1) {
      rest = rest * target[i];
    } else if (std::exchange(inferred, &target[i]) != nullptr) {
      invalid("cannot reshape {} to {}: only one size may be -1", to_string(x.shape()), given);
    }
  }
  if (inferred != nullptr) {
    // With a 0 among the others, the -1 follows from the dimensions that are not 0.
    const auto nonzero_size = [](Shape shape) {
      std::erase_if(shape, [](const Dim& dim) { return dim == 0 || dim == -1; });
      return product(shape);
    };
    const std::string what =
        fmt::format("cannot reshape {} to {}: the number of elements", to_string(x.shape()), given);
    *inferred = rest == 0 ? divided(x.graph(), nonzero_size(x.shape()), nonzero_size(target), what)
                          : divided(x.graph(), x.size(), rest, what);
  }
  return target;
}

Value reshape_to(Node& node) {
  const Value x = node.input(0);
  const Value target = of_rank(node.input(1), 1, "shape");
  const bool zero_copies = !node.flag("allowzero");
  if (const std::optional<Shape> known = node.known_dims(target)) {
    const Shape result = known_target(x, *known, zero_copies);
    if (node.importer().on_reshape) node.importer().on_reshape(node, *known, result);
    return reshape(x, result);
  }
  return reshape(x, target_at_run_time(node, x, node.elements(target), zero_copies));
}

Value flatten(Node& node) {
  const Value x = node.input(0);
  const std::int64_t axis = node.integer("axis", 1) == x.rank() ? x.rank() : node.axis("axis", 1);
  return reshape(x, {product(dims_of(x, 0, axis)), product(dims_of(x, axis))});
}

/// The list of axes, if it is data of a fixed length. The result's rank is then known, and only its sizes are data.
Value axes_at_run_time(const Node& node) {
  const Value axes = node.optional_input(1);
  return axes && is_integer(axes.element()) && is_static(axes.shape()) && !node.known_dims(axes) ? flattened(axes)
                                                                                                 : Value();
}

/// 1 for each of `rank` axes that is among `axes`, and else 0.
Value marks_of(const Node& node, Value axes, std::int64_t rank) {
  ir::Graph& graph = node.graph();
  const Value marks = scatter(filled(graph, DType::int64, {rank}, 0), filled(graph, DType::int64, axes.shape(), 1),
                              {axes}, {.combine = Fn::add});
  node.importer().require(less_equal(reduce(marks, Reduction::max, {0}), 1), "an axis must not be given twice");
  return marks;
}

Value squeeze(Node& node) {
  const Value x = node.input(0);
  if (const Value axes = axes_at_run_time(node)) {
    const Value kept =
        top_k(marks_of(node, axes, x.rank()), {.count = x.rank() - axes.size(), .largest = false}).second;
    return reshape(x, node.sizes(gather(dim_value(node.graph(), {x.rank()}, x.shape()), {kept}, 0)));
  }
  Axes axes = node.attribute_or_input("axes", 1).value_or(Axes{});
  if (!axes.empty()) return without_axes(x, axes);
  for (std::int64_t axis = 0; axis < x.rank(); ++axis) {
    const Dim& dim = x.dim(axis);
    if (dim == 1) {
      axes.push_back(axis);
    } else if (dim.least() <= 1 && dim.most() >= 1 && dim.known_factor() == 1) {
      if (node.is_one(dim)) axes.push_back(axis);
    }
  }
  return without_axes(x, axes);
}

Value unsqueeze(Node& node) {
  if (const Value axes = axes_at_run_time(node)) {
    const Value x = node.input(0);
    const Value is_old = 1 - marks_of(node, axes, x.rank() + axes.size().constant());
    const Value sizes = dim_value(node.graph(), {x.rank() + 1}, joined({{1}, x.shape()}));
    return reshape(x, node.sizes(gather(sizes, {cumulative(is_old, {}) * is_old}, 0)));
  }
  const std::optional<Axes> axes = node.attribute_or_input("axes", 1);
  if (!axes) invalid("axes is required, but missing");
  return with_axes(node.input(0), *axes);
}

Value permute(Node& node) {
  const Value x = node.input(0);
  const Axes forward = ir::axes_from(0, x.rank());
  return transpose(x, resolve_axes(node.integers("perm", Axes(forward.rbegin(), forward.rend())), x.rank()));
}

Value expand(Node& node) {
  const Value x = node.input(0);
  return broadcast_to(x, broadcast_shapes(node.graph(), x.shape(), node.sizes(node.input(1))));
}

Value tile(Node& node) {
  const Value x = node.input(0);
  const Shape repeats = node.sizes(node.input(1));
  require_count(repeats.size(), x.rank(), "repeats");
  Shape single;
  Shape repeated;
  Shape result;
  for (std::int64_t axis = 0; axis < x.rank(); ++axis) {
    if (repeats[axis] != 1) {
      single.emplace_back(1);
      repeated.push_back(repeats[axis]);
    }
    single.push_back(x.dim(axis));
    repeated.push_back(x.dim(axis));
    result.push_back(repeats[axis] * x.dim(axis));
  }
  return reshape(broadcast_to(reshape(x, single), repeated), result);
}

Value join(Node& node) { return concat(node.inputs(), node.axis("axis")); }

Shape part_lengths(const Node& node, const Dim& length) {
  if (node.has("split")) return shape_of(node.integers("split"));
  if (const Value given = node.optional_input(1); given && given.size() != 0) return node.sizes(given);
  const auto count = static_cast<std::int64_t>(node.output_count());
  if (!node.has("num_outputs")) return Shape(count, divided(node.graph(), length, count, "the axis's length"));
  require_count(count, node.integer("num_outputs"), "the list of outputs");
  Shape lengths(count, ceil_div(length, count));
  lengths.back() = length - lengths.front() * (count - 1);
  return lengths;
}

Values split(Node& node) {
  const Value x = node.input(0);
  const std::int64_t axis = node.axis("axis", 0);
  const Shape lengths = part_lengths(node, x.dim(axis));
  require_count(lengths.size(), node.output_count(), "split");
  Values parts;
  Dim start = 0;
  for (const Dim& length : lengths) {
    parts.push_back(slice(x, axis, start, length));
    start = start + length;
  }
  node.graph().require(
      start, Check::Relation::equal, x.dim(axis),
      fmt::format("cannot split axis {} of {} into {}", axis, to_string(x.shape()), to_string(lengths)));
  return parts;
}

bool blocks_come_first(const Node& node) { return node.choice("mode", {"DCR", "CRD"}) == "DCR"; }

Value depth_to_space(Node& node) {
  const Value x = of_rank(node.input(0), 4, "the input");
  const Dim block = node.positive("blocksize");
  const Dim channels = divided(node.graph(), x.dim(1), block * block, "the number of channels");
  const Value blocks =
      blocks_come_first(node)
          ? transpose(reshape(x, {x.dim(0), block, block, channels, x.dim(2), x.dim(3)}), {0, 3, 4, 1, 5, 2})
          : transpose(reshape(x, {x.dim(0), channels, block, block, x.dim(2), x.dim(3)}), {0, 1, 4, 2, 5, 3});
  return reshape(blocks, {x.dim(0), channels, x.dim(2) * block, x.dim(3) * block});
}

Value space_to_depth(Node& node) {
  const Value x = of_rank(node.input(0), 4, "the input");
  const Dim block = node.positive("blocksize");
  const Dim height = divided(node.graph(), x.dim(2), block, "the height");
  const Dim width = divided(node.graph(), x.dim(3), block, "the width");
  const Value blocks = transpose(reshape(x, {x.dim(0), x.dim(1), height, block, width, block}),
                                 blocks_come_first(node) ? Axes{0, 3, 5, 1, 2, 4} : Axes{0, 1, 3, 5, 2, 4});
  return reshape(blocks, {x.dim(0), x.dim(1) * block * block, height, width});
}

// clang-format off
constexpr std::array kOperators{
    Operator{"Concat", 4, join},
    Operator{"DepthToSpace", 1, depth_to_space},
    Operator{"Expand", 8, expand},
    Operator{"Flatten", 1, flatten},
    Operator{"Reshape", 5, reshape_to},
    Operator{"SpaceToDepth", 1, space_to_depth},
    Operator{"Split", 2, split},
    Operator{"Squeeze", 1, squeeze},
    Operator{"Tile", 6, tile},
    Operator{"Transpose", 1, permute},
    Operator{"Unsqueeze", 1, unsqueeze},
};
// clang-format on

}  // namespace

Operators shape_operators() { return kOperators; }

}  // namespace ingot::onnx
