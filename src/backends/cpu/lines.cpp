// Operations along the middle axis of [outer, length, inner]: Cumulative, ArgReduce, and a Reduce of integers.
#include <algorithm>
#include <array>
#include <limits>

#include "backends/cpu/tactics.h"
#include "backends/cpu/threads.h"
#include "backends/cpu/view.h"
#include "base/error.h"

namespace ingot::cpu {
namespace {

namespace op = ir::op;
using ir::Reduction;

/// The lines of one task are side by side, and few enough that what it holds for each stays in the first cache.
constexpr std::int64_t kMostColumns = 512;

template <class T>
struct Strip {
  const T* data;
  std::int64_t length;
  std::int64_t columns;
  std::int64_t stride;

  T at(std::int64_t position, std::int64_t column) const { return data[position * stride + column]; }
};

template <class T, class Combine>
void scan(const Strip<T>& x, T* result, const Combine& combine) {
  std::copy_n(x.data, x.columns, result);
  for (std::int64_t position = 1; position < x.length; ++position, result += x.stride) {
    for (std::int64_t column = 0; column < x.columns; ++column) {
      result[x.stride + column] = combine(result[column], x.at(position, column));
    }
  }
}

template <class T, class Combine>
void fold(const Strip<T>& x, T* result, T neutral, const Combine& combine) {
  if (x.columns == 1) {  // Its total can stay in a register.
    for (std::int64_t position = 0; position < x.length; ++position) neutral = combine(neutral, x.at(position, 0));
    *result = neutral;
    return;
  }
  std::fill_n(result, x.columns, neutral);
  for (std::int64_t position = 0; position < x.length; ++position) {
    for (std::int64_t column = 0; column < x.columns; ++column) {
      result[column] = combine(result[column], x.at(position, column));
    }
  }
}

/// Calls `body(neutral value, combining function)`.
template <class T, class Body>
void with_reduction(Reduction reduction, const Body& body) {
  if (reduction == Reduction::sum) body(T{0}, [](T a, T b) { return scalar::add(a, b); });
  if (reduction == Reduction::product) body(T{1}, [](T a, T b) { return scalar::mul(a, b); });
  if (reduction == Reduction::min) body(std::numeric_limits<T>::max(), [](T a, T b) { return scalar::min(a, b); });
  if (reduction == Reduction::max) body(std::numeric_limits<T>::lowest(), [](T a, T b) { return scalar::max(a, b); });
}

template <class T>
void search(const Strip<T>& x, std::int64_t* result, const op::ArgReduce& options) {
  const auto beats = [&](T a, T b) { return !scalar::is_nan(b) && !(options.largest ? a <= b : b <= a); };
  std::array<T, kMostColumns> best;
  std::copy_n(x.data, x.columns, best.data());
  std::fill_n(result, x.columns, 0);
  for (std::int64_t position = 1; position < x.length; ++position) {
    for (std::int64_t column = 0; column < x.columns; ++column) {
      const T next = x.at(position, column);
      if (options.last ? beats(best[column], next) : !beats(next, best[column])) continue;
      best[column] = next;
      result[column] = position;
    }
  }
}

/// The first and the last of the axes that make a line.
std::pair<std::int64_t, std::int64_t> axes_of(const ir::Node& node) {
  if (const auto* reduce = node.as<op::Reduce>()) return {reduce->axes.front(), reduce->axes.back()};
  const std::int64_t axis =
      node.is<op::Cumulative>() ? node.as<op::Cumulative>()->axis : node.as<op::ArgReduce>()->axis;
  return {axis, axis};
}

template <class T>
class LinesLaunch final : public CpuLaunch {
 public:
  LinesLaunch(const plan::Region& region, const Machine& machine, const Bindings& bindings)
      : threads_(machine.threads), node_(*region.anchor), x_(view_of(region, node_.inputs[0], bindings)) {
    const auto [first, last] = axes_of(node_);
    const std::span<const std::int64_t> shape = x_.shape;
    outer_ = element_count(shape.first(first));
    length_ = element_count(shape.subspan(first, last + 1 - first));
    inner_ = element_count(shape.subspan(last + 1));
    if (length_ == 0 && node_.is<op::ArgReduce>()) {
      fail(ErrorCode::invalid_argument, "cannot find the position of an extreme on axis {} of {}, which is empty",
           first, to_string(x_.shape));
    }
  }

  void run(const plan::Buffers& buffers) const override {
    const std::int64_t strips = divide_up(inner_, kMostColumns);
    const auto body = [&](std::int64_t begin, std::int64_t end, int) {
      for (std::int64_t task = begin; task < end; ++task)
        run_strip(buffers, task / strips, task % strips * kMostColumns);
    };
    for_each_range(threads_, outer_ * strips, length_ * std::min(inner_, kMostColumns), body);
  }

 private:
  void run_strip(const plan::Buffers& buffers, std::int64_t block, std::int64_t column) const {
    const std::int64_t start = block * length_ * inner_ + column;
    const std::int64_t line = block * inner_ + column;
    const Strip<T> x{x_.address.in<T>(buffers) + start, length_, std::min(kMostColumns, inner_ - column), inner_};
    void* const result = buffers.results.front();
    if (const auto* options = node_.as<op::ArgReduce>()) {
      search(x, static_cast<std::int64_t*>(result) + line, *options);
    } else if (const auto* running = node_.as<op::Cumulative>()) {
      with_reduction<T>(running->reduction,
                        [&](T, const auto& combine) { scan(x, static_cast<T*>(result) + start, combine); });
    } else {
      with_reduction<T>(node_.as<op::Reduce>()->reduction, [&](T neutral, const auto& combine) {
        fold(x, static_cast<T*>(result) + line, neutral, combine);
      });
    }
  }

  int threads_;
  const ir::Node& node_;
  View x_;
  std::int64_t outer_ = 0;
  std::int64_t length_ = 0;
  std::int64_t inner_ = 0;
};

template <class T>
TacticPointer make_for(const plan::Region& region, const Machine& machine) {
  return std::make_unique<PlainTactic<LinesLaunch<T>>>(region, machine);
}

}  // namespace

bool works_on_lines(const ir::Node& node) {
  const auto* reduce = node.as<op::Reduce>();
  if (reduce == nullptr && !node.is<op::Cumulative>() && !node.is<op::ArgReduce>()) return false;
  const DType type = node.inputs[0].element();
  if (type != DType::int64 && type != DType::int32) return type == DType::float32 && reduce == nullptr;
  return reduce == nullptr || (reduce->reduction != Reduction::mean && !reduce->axes.empty() &&
                               reduce->axes.back() - reduce->axes.front() < std::ssize(reduce->axes));
}

TacticPointer make_lines(const plan::Region& region, const Machine& machine) {
  const DType type = region.anchor->inputs[0].element();
  if (type == DType::float32) return make_for<float>(region, machine);
  return type == DType::int32 ? make_for<std::int32_t>(region, machine) : make_for<std::int64_t>(region, machine);
}

}  // namespace ingot::cpu
