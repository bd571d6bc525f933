// Pooling and depthwise convolution, in which each channel of the result reads one of the input.
#include "backends/cpu/window.h"

#include <array>

#include "backends/cpu/epilogue.h"
#include "backends/cpu/tactics.h"
#include "backends/cpu/threads.h"
#include "backends/cpu/view.h"

namespace ingot::cpu {
namespace {

WindowRun::Kind kind_of(const ir::Node& node) {
  if (node.is<ir::op::Conv>()) return WindowRun::Kind::weighted_sum;
  return node.as<ir::op::WindowReduce>()->reduction == ir::Reduction::max ? WindowRun::Kind::max : WindowRun::Kind::sum;
}

std::optional<std::size_t> packed_operand(const plan::Region& region) {
  return region.anchor->is<ir::op::Conv>() ? packable_operand(region, region.anchor->inputs[1]) : std::nullopt;
}

/// [channels, taps] to [taps, channels], of four bytes each.
void pack_filters(const void* filters, std::int64_t channels, std::int64_t taps, void* packed) {
  copy_matrix({filters, taps, channels, 1, taps}, packed, channels);
}

class SlidingLaunch final : public CpuLaunch {
 public:
  SlidingLaunch(const plan::Region& region, const Machine& machine, const Bindings& bindings)
      : machine_(machine),
        kind_(kind_of(*region.anchor)),
        geometry_(*region.anchor, window_of(*region.anchor), bindings),
        epilogue_(region, machine.kernels, bindings,
                  kind_ == WindowRun::Kind::max ? Epilogue::Head::nothing : Epilogue::Head::bias),
        input_(view_of(region, region.anchor->inputs[0], bindings).address),
        taps_(reserve<Tap>(geometry_.tap_count(), machine.threads)) {
    if (kind_ != WindowRun::Kind::weighted_sum) return;
    filters_ = view_of(region, region.anchor->inputs[1], bindings).address;
    if (!packed_operand(region)) packed_ = reserve(geometry_.tap_count() * geometry_.channels);
  }

  void run(const plan::Buffers& buffers) const override {
    const float* filters = filters_ ? filters_->in<float>(buffers) : nullptr;
    if (packed_) {
      pack_filters(filters, geometry_.channels, geometry_.tap_count(), packed_->in(buffers));
      filters = packed_->in(buffers);
    }
    const std::int64_t width = geometry_.x.output;
    const auto body = [&](std::int64_t begin, std::int64_t end, int thread) {
      for (std::int64_t line = begin; line < end; ++line) {
        compute_line(buffers, filters, line, taps_.in<Tap>(buffers, thread));
        epilogue_.finish(buffers, {.row = line * width, .rows = width, .channels = geometry_.channels});
      }
    };
    for_each_range(machine_.threads, geometry_.line_count(), width * geometry_.channels * geometry_.tap_count(), body);
  }

 private:
  void compute_line(const plan::Buffers& buffers, const float* filters, std::int64_t line, Tap* taps) const {
    const WindowAxis& x = geometry_.x;
    const std::int64_t channels = geometry_.channels;
    geometry_.for_each_run(line, taps, [&](const Range& pixels, std::int64_t tap_count) {
      machine_.kernels.slide(
          {.kind = kind_,
           .input = input_.in<float>(buffers),
           .input_step = x.stride * channels,
           .taps = taps,
           .tap_count = tap_count,
           .weights = filters,
           .bias = epilogue_.bias(buffers),
           .result = static_cast<float*>(buffers.results.front()) + (line * x.output + pixels.begin) * channels,
           .pixels = pixels.end - pixels.begin,
           .channels = channels});
    });
  }

  const Machine& machine_;
  WindowRun::Kind kind_;
  Geometry geometry_;
  Epilogue epilogue_;
  Address input_;
  Scratch taps_;
  std::optional<Address> filters_;
  std::optional<Scratch> packed_;  ///< For filters that are not packed beforehand.
};

class SlidingTactic final : public PlainTactic<SlidingLaunch> {
 public:
  using PlainTactic::PlainTactic;

  Tensor pack(std::size_t operand, const Tensor& weight) const override {
    return operand == packed_operand(region()) ? packed_filters(weight) : weight;
  }
};

}  // namespace

Geometry::Geometry(const ir::Node& node, const ir::Window& window, const Bindings& bindings) {
  const Ints input = evaluate(node.inputs[0].shape(), bindings);
  const Ints output = evaluate(node.result().shape(), bindings);
  batch = input.front();
  channels = input.back();
  const std::array axes{&z, &y, &x};
  const std::size_t rank = window.size.size();
  for (std::size_t i = 0; i < rank; ++i) {
    *axes.at(axes.size() - rank + i) = {input[i + 1],      output[i + 1],       window.size[i],
                                        window.strides[i], window.dilations[i], window.before[i].evaluate(bindings)};
  }
}

std::int64_t Geometry::list_taps(std::int64_t line, std::int64_t position, const Range& inside, Tap* taps) const {
  std::int64_t count = 0;
  for (std::int64_t row = 0; row < z.size * y.size; ++row) {
    const std::int64_t source = source_line(line, row / y.size, row % y.size);
    if (source < 0) continue;
    for (std::int64_t tap = inside.begin; tap < inside.end; ++tap) {
      taps[count++] = {(source + x.source(position, tap)) * channels, (row * x.size + tap) * channels};
    }
  }
  return count;
}

const ir::Window& window_of(const ir::Node& node) {
  return node.is<ir::op::Conv>() ? node.as<ir::op::Conv>()->window : node.as<ir::op::WindowReduce>()->window;
}

bool is_depthwise(const ir::Node& node) {
  const auto* conv = node.as<ir::op::Conv>();
  return conv != nullptr && node.inputs[0].dim(-1) == Dim(conv->groups) && node.result().dim(-1) == Dim(conv->groups);
}

bool is_pointwise_convolution(const ir::Node& node) {
  const auto* conv = node.as<ir::op::Conv>();
  if (conv == nullptr || conv->groups != 1 || conv->quantised || is_depthwise(node)) return false;
  const ir::Window& window = conv->window;
  const Ints ones(window.size.size(), 1);
  const Shape zeros(window.size.size(), 0);
  return window.size == ones && window.strides == ones && window.before == zeros && window.after == zeros;
}

Tensor packed_filters(const Tensor& weights) {
  const std::int64_t channels = weights.shape().front();
  Tensor packed(weights.type(), {weights.size() / channels, channels});
  pack_filters(weights.data(), channels, weights.size() / channels, packed.data());
  return packed;
}

TacticPointer make_sliding(const plan::Region& region, const Machine& machine) {
  return std::make_unique<SlidingTactic>(region, machine);
}

}  // namespace ingot::cpu
