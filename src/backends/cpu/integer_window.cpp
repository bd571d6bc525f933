// Max-pooling and depthwise convolution of 8-bit codes.
#include "backends/cpu/tail.h"
#include "backends/cpu/threads.h"
#include "backends/cpu/window.h"
#include "base/tensors.h"

namespace ingot::cpu {
namespace {

class IntegerSlidingLaunch final : public CpuLaunch {
 public:
  IntegerSlidingLaunch(const plan::Region& region, const Machine& machine, const Bindings& bindings)
      : machine_(machine),
        geometry_(*region.anchor, window_of(*region.anchor), bindings),
        tail_(*Tail::of(region, machine)),
        input_(view_of(region, region.anchor->inputs[0], bindings).address),
        is_signed_(region.anchor->inputs[0].element() == DType::int8),
        taps_(reserve<Tap>(geometry_.tap_count(), machine.threads)),
        sums_(reserve<std::int32_t>(geometry_.x.output * Tail::stride_for(geometry_.channels), machine.threads)) {
    if (region.has_anchor<ir::op::Conv>()) filters_ = view_of(region, region.anchor->inputs[1], bindings).address;
  }

  void run(const plan::Buffers& buffers) const override {
    const std::int64_t width = geometry_.x.output;
    const std::int64_t channels = geometry_.channels;
    const std::int64_t stride = Tail::stride_for(channels);
    const Tail::Bound tail(tail_, buffers, channels);
    const auto body = [&](std::int64_t begin, std::int64_t end, int thread) {
      auto* const sums = sums_.in<std::int32_t>(buffers, thread);
      Tap* const taps = taps_.in<Tap>(buffers, thread);
      for (std::int64_t line = begin; line < end; ++line) {
        geometry_.for_each_run(line, taps, [&](const Range& pixels, std::int64_t tap_count) {
          machine_.integers.slide({.input = input_.in<std::uint8_t>(buffers),
                                   .is_signed = is_signed_,
                                   .input_step = geometry_.x.stride * channels,
                                   .taps = taps,
                                   .tap_count = tap_count,
                                   .weights = filters_ ? filters_->in<std::int32_t>(buffers) : nullptr,
                                   .result = sums + pixels.begin * stride,
                                   .result_stride = stride,
                                   .pixels = pixels.end - pixels.begin,
                                   .channels = channels});
        });
        tail.finish({.row = line * width, .rows = width, .channels = channels}, sums);
      }
    };
    for_each_range(machine_.threads, geometry_.line_count(), width * channels * geometry_.tap_count(), body);
  }

 private:
  const Machine& machine_;
  Geometry geometry_;
  Tail tail_;
  Address input_;
  bool is_signed_;
  Scratch taps_;
  Scratch sums_;
  std::optional<Address> filters_;
};

class IntegerSlidingTactic final : public PlainTactic<IntegerSlidingLaunch> {
 public:
  using PlainTactic::PlainTactic;

  Tensor pack(std::size_t operand, const Tensor& weight) const override {
    const ir::Node& node = *region().anchor;
    if (!node.is<ir::op::Conv>() || operand != region().operand_index(node.inputs[1])) return weight;
    return packed_filters(converted(weight, DType::int32));
  }
};

}  // namespace

TacticPointer make_integer_sliding(const plan::Region& region, const Machine& machine) {
  return std::make_unique<IntegerSlidingTactic>(region, machine);
}

}  // namespace ingot::cpu
