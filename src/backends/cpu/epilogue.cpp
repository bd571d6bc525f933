#include "backends/cpu/epilogue.h"

#include <algorithm>
#include <array>

#include "backends/cpu/maps.h"

namespace ingot::cpu {
namespace {

using Operand = plan::PostOp::Operand;

/// The elements that go through all the Maps together.
constexpr std::int64_t kSpan = 512;

}  // namespace

Epilogue::Epilogue(const plan::Region& region, const Kernels& kernels, const Bindings& bindings, Head head)
    : Epilogue(*plan::post_ops(region), kernels, region.anchor->result().dim(-1).evaluate(bindings), head) {}

Epilogue::Epilogue(const std::vector<plan::PostOp>& ops, const Kernels& kernels, std::int64_t channels, Head head)
    : channels_(channels) {
  for (const plan::PostOp& op : ops) {
    if (rest_.empty() && take(op, head)) continue;
    const std::vector<float> scalars(op.kind == Operand::scalar ? kSpan : 0, static_cast<float>(op.scalar));
    rest_.push_back({op, find_map(kernels, op.function, DType::float32), scalars});
    rest_reads_channels_ = rest_reads_channels_ || op.kind == Operand::per_channel;
  }
}

bool Epilogue::take(const plan::PostOp& op, Head head) {
  if (head == Head::nothing || has_relu_) return false;
  if (op.function == ir::Fn::add && op.kind == Operand::per_channel && !bias_) {
    bias_ = op.operand;
    return true;
  }
  if (head == Head::bias) return false;
  if (op.function == ir::Fn::add && op.kind == Operand::full && !addend_) {
    addend_ = op.operand;
    return true;
  }
  has_relu_ = op.is_relu();
  return has_relu_;
}

void Epilogue::finish(const plan::Buffers& buffers, const Patch& patch) const {
  if (rest_.empty()) return;
  const bool is_one_run = patch.channels == channels_ && !rest_reads_channels_;
  const std::int64_t length = is_one_run ? patch.rows * channels_ : patch.channels;
  for (std::int64_t row = 0; row < (is_one_run ? 1 : patch.rows); ++row) {
    const std::int64_t start = (patch.row + row) * channels_ + patch.channel;
    for (std::int64_t done = 0; done < length; done += kSpan) {
      finish_span(buffers, start + done, std::min(kSpan, length - done));
    }
  }
}

bool Epilogue::is_rest_uniform() const {
  return std::ranges::all_of(
      rest_, [](const Map& map) { return map.op.kind == Operand::none || map.op.kind == Operand::scalar; });
}

void Epilogue::finish_elsewhere(const float* source, float* target, std::int64_t count) const {
  if (rest_.empty() && source != target) std::copy_n(source, count, target);
  for (std::int64_t done = 0; done < count; done += kSpan) {
    std::array<const void*, 2> operands{source + done};
    for (const Map& map : rest_) {
      operands[1] = map.scalars.data();
      map.kernel(operands.data(), target + done, std::min(kSpan, count - done));
      operands[0] = target + done;
    }
  }
}

void Epilogue::finish_span(const plan::Buffers& buffers, std::int64_t start, std::int64_t count) const {
  float* const result = static_cast<float*>(buffers.results.front()) + start;
  for (const Map& map : rest_) {
    std::array<const void*, 2> operands{result, map.scalars.data()};
    if (map.op.kind == Operand::full) operands[1] = find(buffers, map.op.operand) + start;
    if (map.op.kind == Operand::per_channel) operands[1] = find(buffers, map.op.operand) + start % channels_;
    map.kernel(operands.data(), result, count);
  }
}

}  // namespace ingot::cpu
