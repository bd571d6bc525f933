// Gather, Scatter, Concat and Pad, which move elements of any type.
#include <algorithm>
#include <array>
#include <cstring>

#include "backends/cpu/maps.h"
#include "backends/cpu/tactics.h"
#include "backends/cpu/threads.h"
#include "backends/cpu/view.h"
#include "base/error.h"

namespace ingot::cpu {
namespace {

std::int64_t count_before(const Ints& shape, std::size_t axis) { return element_count(std::span(shape).first(axis)); }
std::int64_t count_from(const Ints& shape, std::size_t axis) { return element_count(std::span(shape).subspan(axis)); }

std::vector<View> operand_views(const plan::Region& region, const Bindings& bindings) {
  std::vector<View> views;
  views.reserve(region.anchor->inputs.size());
  for (const ir::Value input : region.anchor->inputs) views.push_back(view_of(region, input, bindings));
  return views;
}

std::byte* result_of(const plan::Buffers& buffers) { return static_cast<std::byte*>(buffers.results.front()); }

/// A call of memcpy would cost more than the copy of an element or two.
inline void copy_slice(void* target, const void* source, std::int64_t bytes) {
  // clang-format off
  switch (bytes) {
    case 4: std::memcpy(target, source, 4); break;
    case 8: std::memcpy(target, source, 8); break;
    case 16: std::memcpy(target, source, 16); break;
    default: std::memcpy(target, source, bytes);
  }
  // clang-format on
}

/// The data as [outer, slices, slice], and the slices that the indices of a Gather or a Scatter pick.
class IndexedLaunch : public CpuLaunch {
 protected:
  /// The indices are the operands from `first_index` on, and `picked` is the shape of a Gather's result.
  IndexedLaunch(const plan::Region& region, const Bindings& bindings, std::int64_t axis, std::int64_t first_index,
                const Shape& picked)
      : axis_(axis), indices_(operand_views(region, bindings)), data_(indices_.front()) {
    indices_.erase(indices_.begin(), indices_.begin() + first_index);
    const Ints whole = evaluate(picked, bindings);
    const Ints shape(whole.begin() + axis_, whole.end() - (std::ssize(data_.shape) - axis_ - std::ssize(indices_)));
    for (View& index : indices_) index = coalesced(broadcast_view(index, shape));
    picks_ = element_count(shape);
    offsets_ = reserve<std::int64_t>(picks_);
  }

  const View& data() const { return data_; }
  std::int64_t picks() const { return picks_; }
  std::int64_t outer() const { return count_before(data_.shape, axis_); }
  std::int64_t outer_bytes() const { return count_from(data_.shape, axis_) * data_.element_bytes; }
  std::int64_t slice_size() const { return count_from(data_.shape, axis_ + indices_.size()); }

  /// In bytes, one for each pick.
  const std::int64_t* find_offsets(const plan::Buffers& buffers) const {
    auto* const offsets = offsets_.in<std::int64_t>(buffers);
    std::fill_n(offsets, picks_, 0);
    for (std::size_t i = 0; i < indices_.size(); ++i) {
      if (indices_[i].element_bytes == sizeof(std::int64_t)) {
        add_offsets<std::int64_t>(buffers, i, offsets);
      } else {
        add_offsets<std::int32_t>(buffers, i, offsets);
      }
    }
    return offsets;
  }

 private:
  template <class Index>
  void add_offsets(const plan::Buffers& buffers, std::size_t which, std::int64_t* offsets) const {
    const View& view = indices_[which];
    const std::size_t axis = axis_ + which;
    const std::int64_t size = data_.shape[axis];
    const std::int64_t bytes = count_from(data_.shape, axis + 1) * data_.element_bytes;
    const std::int64_t length = view.shape.empty() ? 1 : view.shape.back();
    const std::int64_t step = view.shape.empty() ? 0 : view.strides.back();
    for (std::int64_t first = 0; first < picks_; first += length) {
      const Index* const row = view.address.in<Index>(buffers) + offset_of(first, view.shape, view.strides.data());
      for (std::int64_t i = 0; i < length; ++i) {
        const std::int64_t index = row[i * step];
        if (index < -size || index >= size) {
          fail(ErrorCode::invalid_argument, "index {} is out of range for axis {} of {}; check the inputs' values",
               index, axis, to_string(data_.shape));
        }
        offsets[first + i] += (index < 0 ? index + size : index) * bytes;
      }
    }
  }

  std::int64_t axis_;
  std::vector<View> indices_;
  View data_;
  std::int64_t picks_ = 0;
  Scratch offsets_;
};

class GatherLaunch final : public IndexedLaunch {
 public:
  GatherLaunch(const plan::Region& region, const Machine& machine, const Bindings& bindings)
      : IndexedLaunch(region, bindings, region.anchor->as<ir::op::Gather>()->axis, 1, region.anchor->result().shape()),
        threads_(machine.threads) {}

  void run(const plan::Buffers& buffers) const override {
    const std::int64_t* const offsets = find_offsets(buffers);
    const std::int64_t bytes = slice_size() * data().element_bytes;
    const std::int64_t stride = outer_bytes();
    for_each_range(threads_, outer() * picks(), slice_size(), [&](std::int64_t begin, std::int64_t end, int) {
      const std::int64_t count = picks();
      const std::byte* block = data().address.in(buffers) + begin / count * stride;
      std::byte* const result = result_of(buffers);
      for (std::int64_t i = begin, pick = begin % count; i < end; ++i) {
        copy_slice(result + i * bytes, block + offsets[pick], bytes);
        if (++pick < count) continue;
        pick = 0;
        block += stride;
      }
    });
  }

 private:
  int threads_;
};

/// Updates that may meet are applied by one thread, in order.
class ScatterLaunch final : public IndexedLaunch {
 public:
  ScatterLaunch(const plan::Region& region, const Machine& machine, const Bindings& bindings)
      : IndexedLaunch(region, bindings, region.anchor->as<ir::op::Scatter>()->axis, 2,
                      region.anchor->inputs[1].shape()),
        threads_(machine.threads),
        updates_(view_of(region, region.anchor->inputs[1], bindings).address) {
    const ir::Fn function = region.anchor->as<ir::op::Scatter>()->combine;
    if (function != ir::Fn::identity) combine_ = find_map(machine.kernels, function, region.anchor->result().element());
  }

  void run(const plan::Buffers& buffers) const override {
    const std::int64_t* const offsets = find_offsets(buffers);
    const std::int64_t size = slice_size();
    const std::int64_t bytes = size * data().element_bytes;
    const std::int64_t stride = outer_bytes();
    for_each_range(threads_, outer(), stride, [&](std::int64_t begin, std::int64_t end, int) {
      std::memcpy(result_of(buffers) + begin * stride, data().address.in(buffers) + begin * stride,
                  (end - begin) * stride);
      const std::byte* update = updates_.in(buffers) + begin * picks() * bytes;
      for (std::int64_t row = begin; row < end; ++row) {
        std::byte* const block = result_of(buffers) + row * stride;
        for (const std::int64_t offset : std::span(offsets, picks())) {
          const std::array<const void*, 2> operands{block + offset, update};
          if (combine_ != nullptr) {
            combine_(operands.data(), block + offset, size);
          } else {
            copy_slice(block + offset, update, bytes);
          }
          update += bytes;
        }
      }
    });
  }

 private:
  int threads_;
  Address updates_;
  MapKernel combine_ = nullptr;
};

/// Each row of the result, seen as [outer, width], is a row of each part in turn.
class ConcatLaunch final : public CpuLaunch {
 public:
  ConcatLaunch(const plan::Region& region, const Machine& machine, const Bindings& bindings)
      : threads_(machine.threads),
        axis_(region.anchor->as<ir::op::Concat>()->axis),
        parts_(operand_views(region, bindings)),
        shape_(evaluate(region.anchor->result().shape(), bindings)) {}

  void run(const plan::Buffers& buffers) const override {
    const std::int64_t width = count_from(shape_, axis_);
    const std::int64_t bytes = parts_.front().element_bytes;
    for_each_range(threads_, count_before(shape_, axis_), width, [&](std::int64_t begin, std::int64_t end, int) {
      std::byte* target = result_of(buffers) + begin * width * bytes;
      for (const View& part : parts_) {
        const std::int64_t columns = count_from(part.shape, axis_);
        copy_matrix({part.address.in(buffers) + begin * columns * bytes, end - begin, columns, columns, 1, bytes},
                    target, width);
        target += columns * bytes;
      }
    });
  }

 private:
  int threads_;
  std::size_t axis_;
  std::vector<View> parts_;
  Ints shape_;
};

class AppendLaunch final : public CpuLaunch {
 public:
  AppendLaunch(const plan::Region& region, const Machine& /*machine*/, const Bindings& bindings)
      : parts_(operand_views(region, bindings)) {}

  void run(const plan::Buffers& buffers) const override {
    std::byte* target = result_of(buffers);
    for (const View& part : parts_) {
      const std::int64_t bytes = element_count(part.shape) * part.element_bytes;
      if (part.address.in(buffers) != target) std::copy_n(part.address.in(buffers), bytes, target);
      target += bytes;
    }
  }

 private:
  std::vector<View> parts_;
};

/// Writes the result a row at a time, a row being all from the last padded axis on.
class PadLaunch final : public CpuLaunch {
 public:
  PadLaunch(const plan::Region& region, const Machine& machine, const Bindings& bindings)
      : threads_(machine.threads),
        input_(view_of(region, region.anchor->inputs[0], bindings)),
        filling_(view_of(region, region.anchor->inputs[1], bindings).address),
        before_(evaluate(region.anchor->as<ir::op::Pad>()->before, bindings)),
        shape_(evaluate(region.anchor->result().shape(), bindings)) {
    for (std::size_t axis = 0; axis < shape_.size(); ++axis) {
      if (shape_[axis] != input_.shape[axis]) axis_ = axis;
    }
  }

  void run(const plan::Buffers& buffers) const override {
    const std::int64_t bytes = input_.element_bytes;
    const std::int64_t width = count_from(shape_, axis_);
    const std::int64_t kept = count_from(input_.shape, axis_);
    const std::int64_t start = shape_.empty() ? 0 : before_[axis_] * count_from(shape_, axis_ + 1);
    const auto fill = [&](std::byte* target, std::int64_t count) {
      copy_matrix({filling_.in(buffers), 1, count, 0, 0, bytes}, target, 0);
    };
    for_each_range(threads_, count_before(shape_, axis_), width, [&](std::int64_t begin, std::int64_t end, int) {
      for (std::int64_t row = begin; row < end; ++row) {
        std::byte* const target = result_of(buffers) + row * width * bytes;
        const std::optional<std::int64_t> source = kept == 0 ? std::nullopt : source_of(row);
        fill(target, source ? start : width);
        if (!source) continue;
        std::memcpy(target + start * bytes, input_.address.in(buffers) + *source * bytes, kept * bytes);
        fill(target + (start + kept) * bytes, width - start - kept);
      }
    });
  }

 private:
  /// Empty for a row that is all padding.
  std::optional<std::int64_t> source_of(std::int64_t row) const {
    std::int64_t offset = 0;
    for (std::size_t axis = axis_; axis-- > 0; row /= shape_[axis]) {
      const std::int64_t position = row % shape_[axis] - before_[axis];
      if (position < 0 || position >= input_.shape[axis]) return std::nullopt;
      offset += position * input_.strides[axis];
    }
    return offset;
  }

  int threads_;
  View input_;
  Address filling_;
  Ints before_;
  Ints shape_;
  std::size_t axis_ = 0;
};

}  // namespace

TacticPointer make_gather(const plan::Region& region, const Machine& machine) {
  return std::make_unique<PlainTactic<GatherLaunch>>(region, machine);
}

TacticPointer make_scatter(const plan::Region& region, const Machine& machine) {
  return std::make_unique<PlainTactic<ScatterLaunch>>(region, machine);
}

TacticPointer make_concat(const plan::Region& region, const Machine& machine) {
  return std::make_unique<PlainTactic<ConcatLaunch>>(region, machine);
}

TacticPointer make_append(const plan::Region& region, const Machine& machine) {
  return std::make_unique<PlainTactic<AppendLaunch>>(region, machine);
}

TacticPointer make_pad(const plan::Region& region, const Machine& machine) {
  return std::make_unique<PlainTactic<PadLaunch>>(region, machine);
}

}  // namespace ingot::cpu
