// Sequences do not meet, so each task takes some of them through all their steps with no wait between threads.
#include <algorithm>
#include <array>

#include "backends/cpu/gemm.h"
#include "backends/cpu/threads.h"

namespace ingot::cpu {
namespace {

using ir::Fn;

enum Operands : std::uint8_t { kInput, kWeights, kLengths, kFirstHidden, kExtra };

/// The gates whose products are one. A GRU's last is apart, since its reset gate comes between.
std::int64_t joined_gates(std::int64_t gates) { return gates == 3 ? 2 : gates; }

std::int64_t packed_floats(std::int64_t gates, std::int64_t size, std::int64_t width) {
  return size * (round_up(joined_gates(gates) * size, width) + round_up((gates - joined_gates(gates)) * size, width));
}

/// [gates * size, size] as the panels of the joined gates, and then those of any other.
void pack_gates(const float* weights, std::int64_t gates, std::int64_t size, std::int64_t width, float* panels) {
  const std::int64_t joined = joined_gates(gates) * size;
  pack_panels({weights, size, joined, 1, size}, width, panels);
  pack_panels({weights + joined * size, size, gates * size - joined, 1, size}, width,
              panels + size * round_up(joined, width));
}

/// The arithmetic of one step. The gates are [rows, gates * size], and the states [rows, size].
struct Cell {
  /// The two states and up to four gates.
  static constexpr std::int64_t kMatrices = 6;

  const Kernels& kernels;
  const float* panels;
  float* memory;
  std::int64_t rows;
  std::int64_t size;
  std::int64_t gates;

  float* hidden() const { return memory; }
  /// An LSTM's second state, which a GRU uses as a spare.
  float* held() const { return memory + rows * size; }
  float* sums(std::int64_t row = 0) const { return memory + (2 * rows + row * gates) * size; }

  /// `bias` and `reset_after` are a GRU's.
  void step(const float* bias, bool reset_after) const {
    Product product{.rows = rows,
                    .columns = joined_gates(gates) * size,
                    .depth = size,
                    .left = hidden(),
                    .left_stride = size,
                    .right = panels,
                    .panel_stride = size * kernels.panel_width,
                    .result = sums(),
                    .result_stride = gates * size,
                    .addend = sums(),
                    .is_result_cached = true};
    kernels.multiply(product);
    if (gates == 1) return apply(Fn::tanh, hidden(), {sums()}, rows * size);
    if (gates == 3) {
      product.right += size * round_up(product.columns, kernels.panel_width);
      product.columns = size;
      product.bias = bias;
      kernels.multiply(reset_after ? into_spare(product) : of_reset_state(product));
    }
    const auto finish = gates == 3 ? kernels.gru_step : kernels.lstm_step;
    for (std::int64_t row = 0; row < rows; ++row)
      finish({sums(row), size, hidden() + row * size, gates == 4 || reset_after ? held() + row * size : nullptr});
  }

 private:
  void apply(Fn function, float* result, std::array<const void*, 2> operands, std::int64_t count) const {
    kernels.find_map(function)(operands.data(), result, count);
  }

  Product into_spare(Product product) const {
    product.result = held();
    product.result_stride = size;
    product.addend = nullptr;
    return product;
  }

  Product of_reset_state(Product product) const {
    for (std::int64_t row = 0; row < rows; ++row) apply(Fn::sigmoid, held() + row * size, {sums(row) + size}, size);
    apply(Fn::mul, held(), {held(), hidden()}, rows * size);
    product.left = held();
    product.addend = product.result = sums() + 2 * size;
    return product;
  }
};

class RecurrentLaunch final : public CpuLaunch {
 public:
  RecurrentLaunch(const plan::Region& region, const Machine& machine, const Bindings& bindings,
                  std::optional<std::size_t> packed_operand)
      : machine_(machine),
        kind_(*region.anchor->as<ir::op::Recurrent>()),
        shape_(evaluate(region.anchor->results[0].shape, bindings)),
        packed_operand_(packed_operand),
        tasks_(std::min<std::int64_t>(batch(), machine.threads)) {
    for (const ir::Value input : region.anchor->inputs) operands_.push_back(view_of(region, input, bindings).address);
    cells_ = reserve(Cell::kMatrices * divide_up(batch(), machine.threads) * size(), machine.threads);
    if (!packed_operand) panels_ = reserve(packed_floats(kind_.gates, size(), machine.kernels.panel_width));
  }

  void run(const plan::Buffers& buffers) const override {
    auto* const panels =
        packed_operand_ ? static_cast<float*>(buffers.operands[*packed_operand_]) : panels_.in(buffers);
    if (!packed_operand_) {
      pack_gates(operands_[kWeights].in<float>(buffers), kind_.gates, size(), machine_.kernels.panel_width, panels);
    }
    for_each_task(machine_.threads, tasks_, [&](std::int64_t task, int thread) {
      const std::int64_t first = batch() * task / tasks_;
      const std::int64_t end = batch() * (task + 1) / tasks_;
      run_sequences(buffers, first,
                    {machine_.kernels, panels, cells_.in(buffers, thread), end - first, size(), kind_.gates});
    });
  }

 private:
  std::int64_t steps() const { return shape_[0]; }
  std::int64_t batch() const { return shape_[1]; }
  std::int64_t size() const { return shape_[2]; }
  bool is_lstm() const { return kind_.gates == 4; }

  // The row of a sequence that has ended goes on being computed, but nothing reads it.
  void run_sequences(const plan::Buffers& buffers, std::int64_t first, const Cell& cell) const {
    const std::span lengths(operands_[kLengths].in<std::int64_t>(buffers) + first, cell.rows);
    const auto length_of = [&](std::int64_t row) { return std::clamp<std::int64_t>(lengths[row], 0, steps()); };
    const auto position = [&](std::int64_t step, std::int64_t row) {
      return (kind_.reverse && step < length_of(row) ? length_of(row) - 1 - step : step) * batch() + first + row;
    };
    const auto result = [&](std::size_t index, std::int64_t row) {
      return static_cast<float*>(buffers.results[index]) + row * size();
    };
    const auto keep_those_ending_at = [&](std::int64_t step) {
      for (std::int64_t row = 0; row < cell.rows; ++row) {
        if (length_of(row) != step) continue;
        std::copy_n(cell.hidden() + row * size(), size(), result(1, first + row));
        if (is_lstm()) std::copy_n(cell.held() + row * size(), size(), result(2, first + row));
      }
    };

    std::copy_n(operands_[kFirstHidden].in<float>(buffers) + first * size(), cell.rows * size(), cell.hidden());
    if (is_lstm()) std::copy_n(operands_[kExtra].in<float>(buffers) + first * size(), cell.rows * size(), cell.held());
    keep_those_ending_at(0);
    const std::int64_t longest = std::ranges::max(lengths);
    for (std::int64_t step = 0; step < steps(); ++step) {
      if (step < longest) {
        for (std::int64_t row = 0; row < cell.rows; ++row) {
          const float* x = operands_[kInput].in<float>(buffers) + position(step, row) * kind_.gates * size();
          std::copy_n(x, kind_.gates * size(), cell.sums(row));
        }
        cell.step(kind_.gates == 3 ? operands_[kExtra].in<float>(buffers) : nullptr, kind_.reset_after);
        keep_those_ending_at(step + 1);
      }
      for (std::int64_t row = 0; row < cell.rows; ++row) {
        float* const target = result(0, position(step, row));
        step < length_of(row) ? std::copy_n(cell.hidden() + row * size(), size(), target)
                              : std::fill_n(target, size(), 0.0F);
      }
    }
  }

  const Machine& machine_;
  ir::op::Recurrent kind_;
  Ints shape_;
  std::optional<std::size_t> packed_operand_;
  std::int64_t tasks_;
  std::vector<Address> operands_;
  Scratch cells_;
  Scratch panels_;
};

class RecurrentTactic final : public plan::Tactic {
 public:
  RecurrentTactic(const plan::Region& region, const Machine& machine)
      : region_(region),
        machine_(machine),
        packed_operand_(packable_operand(region, region.anchor->inputs[kWeights])) {}

  Tensor pack(std::size_t operand, const Tensor& weight) const override {
    if (operand != packed_operand_) return weight;
    const View view = view_of(region_, region_.anchor->inputs[kWeights], {});
    const std::int64_t gates = region_.anchor->as<ir::op::Recurrent>()->gates;
    const std::int64_t size = view.shape[1];
    const std::int64_t width = machine_.kernels.panel_width;
    Tensor packed(DType::float32, {packed_floats(gates, size, width)});
    pack_gates(weight.data<float>() + view.address.offset / sizeof(float), gates, size, width, packed.data<float>());
    return packed;
  }

  std::unique_ptr<plan::Launch> bind(const Bindings& bindings) const override {
    return std::make_unique<RecurrentLaunch>(region_, machine_, bindings, packed_operand_);
  }

 private:
  const plan::Region& region_;
  const Machine& machine_;
  std::optional<std::size_t> packed_operand_;
};

}  // namespace

TacticPointer make_recurrent(const plan::Region& region, const Machine& machine) {
  return std::make_unique<RecurrentTactic>(region, machine);
}

}  // namespace ingot::cpu
