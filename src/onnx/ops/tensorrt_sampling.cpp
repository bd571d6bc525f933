// TensorRT's plugins that read feature maps at positions that are data.
#include "onnx/model.h"
#include "onnx/ops/tensorrt.h"

namespace ingot::onnx {
namespace {

/// Which of several maps, laid end to end row by row, each point lies in. All are int64.
struct Maps {
  Value start;
  Value height;
  Value width;
};

/// Bilinear, with zeros outside a map. `read` gives the channels at positions among all the maps' pixels.
Value sampled(const std::function<Value(Value)>& read, const Maps& maps, Value y, Value x) {
  const auto whole = [](Value position) { return cast(clamp(floor(position), -2, kBeyondAnyAxis), DType::int64); };
  Value sum;
  for (const int down : {0, 1}) {
    for (const int right : {0, 1}) {
      const Value row = whole(y) + down;
      const Value column = whole(x) + right;
      const Value is_there =
          both(both(less_equal(0, row), less(row, maps.height)), both(less_equal(0, column), less(column, maps.width)));
      const Value weight = (1 - abs(y - floor(y) - down)) * (1 - abs(x - floor(x) - right));
      const Value pixel = widened(read(select(is_there, maps.start + row * maps.width + column, 0)));
      const Value term = select(with_axes(is_there, {-1}), pixel * with_axes(weight, {-1}), 0);
      sum = sum ? sum + term : term;
    }
  }
  return sum;
}

Value deformable_attention(Node& node) {
  ir::Graph& graph = node.graph();
  const Value value = of_rank(node.input(0), 4, "value");
  const Value given = of_rank(node.input(4), 5, "attention_weights");
  const Value weights =
      of_shape(given, {value.dim(0), given.dim(1), value.dim(2), given.dim(3), given.dim(4)}, "attention_weights");
  const Value points = widened(of_shape(node.input(3), joined({weights.shape(), {2}}), "sampling_locations"));
  const Value sizes = cast(of_shape(node.input(1), {weights.dim(3), 2}, "spatial_shapes"), DType::int64);
  const Maps maps{per_position(cast(node.input(2), DType::int64), weights, 3, "level_start_index"),
                  along(take(sizes, 1, 0), 3, 5), along(take(sizes, 1, 1), 3, 5)};
  const auto read = [&](Value pixel) {
    return gather(value, {positions(graph, value.dim(0), 0, 5), pixel, positions(graph, value.dim(2), 2, 5)}, 0);
  };
  const Value samples = sampled(read, maps, take(points, 5, 1) * cast(maps.height, points.element()) - 0.5,
                                take(points, 5, 0) * cast(maps.width, points.element()) - 0.5);
  const Value sums = reduce(samples * with_axes(widened(weights), {-1}), Reduction::sum, {3, 4});
  return cast(without_axes(sums, {3, 4}), value.element());
}

// A region of up to 112 x 112 pixels reads the first map, and each doubling of its sides moves it on by one.
Value crop_and_resize(Node& node) {
  constexpr std::size_t kLevels = 5;
  ir::Graph& graph = node.graph();
  const Fields fields(node);
  require_count(node.input_count(), 1 + kLevels, "the list of inputs");
  const Value first = of_rank(node.input(1), 4, "a feature map");
  const Dim count = of_least_rank(node.input(0), 3, "roi").dim(1);
  const Value regions = widened(reshape(node.input(0), {first.dim(0), count, 1, 1, 4}));
  const std::array corners{take(regions, 4, 0), take(regions, 4, 1), take(regions, 4, 2), take(regions, 4, 3)};
  const Value area = (corners[2] - corners[0]) * (corners[3] - corners[1]);

  Values pixels;
  Maps maps{number(graph, 0), number(graph, first.dim(2)), number(graph, first.dim(3))};
  Value stride = scalar(graph, area.element(), 4);
  Dim start = 0;
  for (std::size_t level = 0; level < kLevels; ++level) {
    const Value features = of_rank(node.input(1 + level), 4, "a feature map");
    const Dim size = features.dim(2) * features.dim(3);
    pixels.push_back(reshape(to_channels_last(features), {features.dim(0), size, features.dim(1)}));
    if (level > 0) {
      const Value is_larger = less(56 * 56 << (2 * level), area);
      maps = {select(is_larger, number(graph, start), maps.start),
              select(is_larger, number(graph, features.dim(2)), maps.height),
              select(is_larger, number(graph, features.dim(3)), maps.width)};
      stride = select(is_larger, 4 << level, stride);
    }
    start = start + size;
  }

  const std::int64_t bins = fields.positive("pooled_size");
  Value is_sound = scalar(graph, DType::boolean, 1);
  std::array<Value, 2> centres;
  for (std::size_t axis = 0; axis < 2; ++axis) {
    const Value low = corners[axis];
    const Value high = corners[axis + 2];
    const auto image = static_cast<double>(fields.image_size()[axis]);
    is_sound = both(is_sound, both(less(low, high), both(less_equal(0, low), less_equal(high, image))));
    const Value bin = cast(positions(graph, bins, 2 + static_cast<std::int64_t>(axis), 4), area.element()) + 0.5;
    const Value last = cast(axis == 0 ? maps.height : maps.width, area.element()) - 1;
    centres[axis] = clamp((low + (high - low) / static_cast<double>(bins) * bin) / stride, 0, last);
  }
  const Value all = ir::concat(pixels, 1);
  const auto read = [&](Value pixel) { return gather(all, {positions(graph, all.dim(0), 0, 4), pixel}, 0); };
  const Value pooled = select(with_axes(is_sound, {-1}), sampled(read, maps, centres[0], centres[1]), 0);
  return moved_axis(cast(pooled, first.element()), 4, 2);
}

Value modulated_convolution(Node& node) {
  const Fields fields(node);
  const auto list = [](const char* name, Ints values) {
    return AttributeProto{
        .name = name, .type = static_cast<std::int64_t>(AttributeType::integers), .integers = std::move(values)};
  };
  const auto single = [](const char* name, std::int64_t value) {
    return AttributeProto{.name = name, .type = static_cast<std::int64_t>(AttributeType::integer), .integer = value};
  };
  const auto pair = [&](std::string_view name, std::int64_t otherwise) {  // The plugin has the width first.
    const Ints given = fields.integers(name, {otherwise, otherwise});
    return Ints{given[1], given[0]};
  };
  const Ints padding = pair("padding", 0);
  const std::array attributes{list("strides", pair("stride", 1)), list("dilations", pair("dilation", 1)),
                              list("pads", {padding[0], padding[1], padding[0], padding[1]}),
                              single("group", fields.integer("group", 1)),
                              single("offset_group", fields.integer("deformable_group", 1))};
  return node.apply("DeformConv", {node.input(0), node.input(3), node.input(1), node.optional_input(4), node.input(2)},
                    attributes);
}

// clang-format off
constexpr std::array kOperators{
    Operator{"ModulatedDeformConv2d", 1, modulated_convolution, kAnyDomain},
    Operator{"MultilevelCropAndResize_TRT", 1, crop_and_resize, kAnyDomain},
    Operator{"MultiscaleDeformableAttnPlugin_TRT", 1, deformable_attention, kAnyDomain},
};
// clang-format on

}  // namespace

Operators tensorrt_sampling_operators() { return kOperators; }

}  // namespace ingot::onnx
