// Turns a group of views, Maps and row nodes into sweeps. Most groups are one sweep: views of operands become strides,
// and all that has the result's shape is computed a block at a time. A computed value that is then viewed, broadcast
// or reduced gets a sweep of its own, into the workspace.
#include <algorithm>
#include <map>
#include <utility>

#include "backends/cpu/maps.h"
#include "backends/cpu/sweep.h"
#include "base/dtype.h"

namespace ingot::cpu {
namespace {

using ir::Value;

std::int64_t count_between(const Ints& shape, std::size_t first, std::size_t end) {
  return element_count(std::span(shape).subspan(first, end - first));
}

/// The length of the rows of a Softmax or a Norm, whose axes are the last ones; 0 for any other node.
std::int64_t row_length(const ir::Node& node, const Ints& shape) {
  const auto* softmax = node.as<ir::op::Softmax>();
  const auto* norm = node.as<ir::op::Norm>();
  if (softmax == nullptr && norm == nullptr) return 0;
  return count_between(shape, shape.size() - (softmax != nullptr ? softmax->axes : norm->axes).size(), shape.size());
}

/// An order of all axes in which the sorted `reduced` are side by side and the others keep their order.
ir::Axes with_axes_together(const ir::Axes& reduced, std::int64_t rank) {
  ir::Axes order;
  for (std::int64_t axis = 0; axis < rank; ++axis) {
    if (!std::binary_search(reduced.begin(), reduced.end(), axis)) order.push_back(axis);
    if (!reduced.empty() && axis == reduced.back()) order.insert(order.end(), reduced.begin(), reduced.end());
  }
  return order;
}

/// A program that is being written.
struct Draft {
  Ints shape;
  ir::Axes order;  ///< In which the axes are swept; empty for their own.
  bool takes_rows = true;
  std::int64_t row = 0;  ///< The length of those of its Softmax and Norm steps, once it has one.
  Program program = {.block = kBlockElements};
  std::map<std::size_t, Register> registers = {};
};

class FusedLaunch final : public CpuLaunch {
 public:
  FusedLaunch(const plan::Region& region, const Machine& machine, const Bindings& bindings);

  void run(const plan::Buffers& buffers) const override {
    for (const Sweep& sweep : sweeps_) sweep.run(machine_, buffers, scratch_);
  }

 private:
  class Writer;

  const Machine& machine_;
  std::vector<Sweep> sweeps_;
  std::vector<Tensor> constants_;
  Scratch scratch_;
};

class FusedLaunch::Writer {
 public:
  Writer(FusedLaunch& launch, const plan::Region& region, const Bindings& bindings)
      : launch_(launch), region_(region), bindings_(bindings) {}

  /// Adds the sweeps that leave `value` at `target`.
  void store(Value value, const Address& target) {
    while (value.node().is<ir::op::Reshape>()) value = value.node().inputs[0];
    Draft draft{.shape = sizes(value)};
    if (element_count(draft.shape) == 0) return;
    if (const auto* reduce = value.as<ir::op::Reduce>()) return store_reduced(value.node().inputs[0], *reduce, target);

    compute(draft, value);
    // Blocks of whole rows let an operand that is broadcast along them be read in place, or copied only once.
    const std::int64_t last = draft.shape.empty() || draft.shape.back() > kBlockElements ? 1 : draft.shape.back();
    const std::int64_t row = draft.row != 0 ? draft.row : last;
    draft.program.block = std::max<std::int64_t>(kBlockElements / row, 1) * row;
    launch_.sweeps_.push_back({std::move(draft.program), dense_view(target, value.element(), draft.shape)});
  }

 private:
  Ints sizes(Value value) const { return evaluate(value.shape(), bindings_); }

  View temporary(DType type, const Ints& shape) {
    const Scratch scratch = launch_.reserve<std::byte>(element_count(shape) * size_of(type));
    return dense_view({.kind = Address::Kind::workspace, .offset = static_cast<std::int64_t>(scratch.offset)}, type,
                      shape);
  }

  View stored(Value value) {
    View view = temporary(value.element(), sizes(value));
    store(value, view.address);
    return view;
  }

  void store_reduced(Value x, const ir::op::Reduce& reduce, const Address& target) {
    Draft draft{.shape = sizes(x), .order = with_axes_together(reduce.axes, x.rank()), .takes_rows = false};
    Folding folding{.reduction = reduce.reduction};
    for (std::int64_t axis = 0; axis < x.rank(); ++axis) {
      const bool is_reduced = std::binary_search(reduce.axes.begin(), reduce.axes.end(), axis);
      const bool is_outer = !reduce.axes.empty() && axis < reduce.axes.back();
      (is_reduced ? folding.length : is_outer ? folding.outer : folding.inner) *= draft.shape[axis];
    }
    if (reduce.reduction == ir::Reduction::mean) folding.divisor = static_cast<float>(folding.length);
    compute(draft, x);

    Program program = std::move(draft.program);
    for (; folding.parts() > 1; folding.length = folding.parts()) {
      const View parts = temporary(DType::float32, {folding.outer, folding.parts(), folding.inner});
      launch_.sweeps_.push_back({std::exchange(program, {{step::Load(parts)}, kBlockElements}), parts, folding});
    }
    launch_.sweeps_.push_back({std::move(program), {.address = target}, folding});
  }

  /// Where `value` is in memory, after any sweeps that put it there.
  View locate(Value value) {
    const auto known = views_.find(value.id());
    return known != views_.end() ? known->second : views_.emplace(value.id(), find_place(value)).first->second;
  }

  View find_place(Value value) {
    const ir::Node& node = value.node();
    if (node.is<ir::op::Input>() || node.is<ir::op::Constant>()) return view_of(region_, value, bindings_);
    if (const auto* dims = node.as<ir::op::DimValue>()) {
      launch_.constants_.push_back(tensor_of_ints(DType::int64, dims->shape, evaluate(dims->values, bindings_)));
      const Address address{.kind = Address::Kind::constant, .constant = launch_.constants_.back().data()};
      return dense_view(address, DType::int64, dims->shape);
    }
    const auto view = is_view(node) ? apply_view(node, locate(node.inputs[0]), bindings_) : std::nullopt;
    return view ? *view : stored(value);
  }

  Register compute(Draft& draft, Value value) {
    const auto known = draft.registers.find(value.id());
    if (known != draft.registers.end()) return known->second;
    return draft.registers.emplace(value.id(), add_steps(draft, value)).first->second;
  }

  Register add_steps(Draft& draft, Value value) {
    const ir::Node& node = value.node();
    if (!views_.contains(value.id()) && sizes(value) == draft.shape) {
      if (node.is<ir::op::Map>()) return add_map(draft, node);
      if (node.is<ir::op::Iota>()) return draft.program.add(step::Iota{});
      const std::int64_t row = row_length(node, draft.shape);
      if (row != 0 && draft.takes_rows && (draft.row == 0 || draft.row == row)) return add_row(draft, node, row);
    }
    return draft.program.add(step::Load(permuted(broadcast_view(locate(value), draft.shape), draft.order)));
  }

  Register add_map(Draft& draft, const ir::Node& node) {
    const ir::op::Map& map = *node.as<ir::op::Map>();
    const DType type = node.inputs.back().element();
    step::Map step;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) step.operands.at(i) = compute(draft, node.inputs[i]);
    if (map.function == ir::Fn::identity || map.function == ir::Fn::cast) {
      return add_cast(draft, step.operands[0], type, map.type);
    }
    const Kernels& kernels = launch_.machine_.kernels;
    step.kernel =
        map.function == ir::Fn::quantize ? kernels.find_quantize(map.type) : find_map(kernels, map.function, type);
    return draft.program.add(step);
  }

  Register add_row(Draft& draft, const ir::Node& node, std::int64_t length) {
    draft.row = length;
    const Register x = compute(draft, node.inputs[0]);
    if (const auto* softmax = node.as<ir::op::Softmax>())
      return draft.program.add(step::Softmax{x, length, softmax->log});
    const ir::op::Norm& norm = *node.as<ir::op::Norm>();
    return draft.program.add(step::Norm{x, length, static_cast<float>(norm.epsilon), norm.centre});
  }

  Register add_cast(Draft& draft, Register x, DType from, DType to) {
    if (from == to) return x;
    if ((is_half(from) || is_half(to)) && from != DType::float32 && to != DType::float32) {
      return add_cast(draft, add_cast(draft, x, from, DType::float32), DType::float32, to);
    }
    return draft.program.add(step::Map{find_cast(launch_.machine_.kernels, from, to), {x}});
  }

  FusedLaunch& launch_;
  const plan::Region& region_;
  const Bindings& bindings_;
  std::map<std::size_t, View> views_;
};

FusedLaunch::FusedLaunch(const plan::Region& region, const Machine& machine, const Bindings& bindings)
    : machine_(machine) {
  Writer(*this, region, bindings).store(region.graph.outputs().front().value, {.kind = Address::Kind::result});
  std::int64_t bytes = 0;
  for (const Sweep& sweep : sweeps_) bytes = std::max(bytes, sweep.program.scratch_bytes());
  scratch_ = reserve<std::byte>(bytes, machine.threads);
}

}  // namespace

TacticPointer make_fused(const plan::Region& region, const Machine& machine) {
  return std::make_unique<PlainTactic<FusedLaunch>>(region, machine);
}

}  // namespace ingot::cpu
