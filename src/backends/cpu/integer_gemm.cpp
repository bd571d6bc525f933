// Products of 8-bit codes by int8 weights. A tile takes the whole depth at once, so its sums are finished by the tail
// as soon as they are made, and are never in the result's memory.
#include <algorithm>
#include <cstring>
#include <utility>

#include "backends/cpu/gemm.h"
#include "backends/cpu/grid.h"
#include "backends/cpu/tail.h"
#include "backends/cpu/threads.h"

namespace ingot::cpu {
namespace {

// A block of the left operand, a strip of panels and the next strip share the second cache.
constexpr std::int64_t kBlockBytes = 400 << 10;
constexpr std::int64_t kMostRows = 252;
constexpr std::int64_t kStripBytes = 16 << 10;
constexpr std::int64_t kWidestStrip = 256;
/// The sums that are finished at once.
constexpr std::int64_t kPatchSums = 1536;
constexpr std::int64_t kLineBytes = 64;
constexpr std::int64_t kSumBytes = sizeof(std::int32_t);

/// The sizes of the packed weights; see IntegerProduct.
struct Packing {
  Packing(const View& right, const Multiplier& multiplier, std::int64_t lanes)
      : depth(right.shape[right.shape.size() - 2]),
        columns(right.shape.back()),
        steps(divide_up(depth, multiplier.step_depth)),
        column_bytes(kSumBytes + steps * multiplier.step_depth),
        matrix_bytes(round_up(round_up(columns, lanes) * column_bytes, kLineBytes)) {}

  std::int64_t depth;
  std::int64_t columns;
  std::int64_t steps;
  std::int64_t column_bytes;
  std::int64_t matrix_bytes;
};

/// Into zeroed memory. `shift` is what the multiplier's left operand will have had added to it.
void pack_panel(const Matrix& codes, std::int64_t width, std::int64_t step_depth, std::int64_t shift,
                std::int8_t* panel) {
  std::int8_t* const steps = panel + width * kSumBytes;
  std::vector<std::int64_t> totals(codes.columns);
  for (std::int64_t k = 0; k < codes.rows; ++k) {
    const std::int8_t* const row = static_cast<const std::int8_t*>(codes.data) + k * codes.row_stride;
    std::int8_t* const target = steps + k / step_depth * width * step_depth + k % step_depth;
    for (std::int64_t column = 0; column < codes.columns; ++column) {
      totals[column] += target[column * step_depth] = row[column * codes.column_stride];
    }
  }
  for (std::int64_t column = 0; column < codes.columns; ++column) {
    const auto first = static_cast<std::int32_t>(-shift * totals[column]);
    std::memcpy(panel + column * kSumBytes, &first, kSumBytes);
  }
}

class IntegerGemmLaunch final : public CpuLaunch {
 public:
  IntegerGemmLaunch(const Machine& machine, const Multiplier& multiplier, const Tail& tail, Gemm gemm, bool is_signed)
      : machine_(machine),
        multiplier_(multiplier),
        tail_(tail),
        gemm_(std::move(gemm)),
        is_signed_(is_signed),
        right_(gemm_.right, multiplier, machine.kernels.lanes),
        matrices_(element_count(gemm_.batch)),
        spare_stride_(round_up(right_.steps * kSumBytes, kLineBytes) | kLineBytes),
        grid_(machine.threads,
              {.matrices = matrices_,
               .rows = gemm_.rows,
               .most_rows = std::clamp(kBlockBytes / spare_stride_, 4 * multiplier.tile_rows, kMostRows),
               .steps = right_.steps,
               .columns = right_.columns,
               .panel_width = multiplier.panel_width}) {
    const std::int64_t width = multiplier.panel_width;
    strip_columns_ = std::clamp(kStripBytes / right_.column_bytes / width * width, width, kWidestStrip);
    const std::int64_t stride = Tail::stride_for(std::min(strip_columns_, right_.columns));
    patch_rows_ = round_up(kPatchSums / stride, multiplier.tile_rows);
    sums_ = reserve<std::int32_t>(patch_rows_ * stride, machine.threads);
    offsets_ = reserve<std::int64_t>(grid_.most_rows(), machine.threads);
    const std::int64_t spare_bytes = grid_.most_rows() * spare_stride_;
    fetched_ = reserve<std::byte>(spare_bytes, machine.threads);
    prepared_ = takes_bytes() ? fetched_ : reserve<std::byte>(spare_bytes, machine.threads);
  }

  void run(const plan::Buffers& buffers) const override {
    const Tail::Bound tail(tail_, buffers, gemm_.result_stride());
    for_each_task(machine_.threads, grid_.count(),
                  [&](std::int64_t task, int thread) { compute_block(buffers, tail, task, thread); });
  }

 private:
  bool takes_bytes() const { return multiplier_.step_depth == kSumBytes; }

  Rows left_rows(const plan::Buffers& buffers, const Piece& piece, int thread) const {
    const Rows spare{fetched_.in<std::byte>(buffers, thread), spare_stride_};
    const Rows rows = gemm_.left->fetch(buffers, piece, spare);
    // The last step reads past a depth that does not fill it, and has weights of zero there.
    const bool has_room = rows.data == spare.data || piece.depth % multiplier_.step_depth == 0;
    if (takes_bytes() && !is_signed_ && has_room) return rows;
    auto* const target = prepared_.in<std::byte>(buffers, thread);
    multiplier_.prepare({static_cast<const std::uint8_t*>(rows.data), rows.stride, is_signed_, target, spare_stride_,
                         piece.rows, piece.depth});
    return {target, spare_stride_};
  }

  IntegerProduct with_left(const plan::Buffers& buffers, const Piece& piece, int thread) const {
    auto* const offsets = offsets_.in<std::int64_t>(buffers, thread);
    const std::int64_t length = gemm_.left->run_length();
    if (!takes_bytes() || length == 0 || length % kSumBytes != 0) {
      const Rows rows = left_rows(buffers, piece, thread);
      for (std::int64_t row = 0; row < piece.rows; ++row) offsets[row] = row * rows.stride;
      return {.steps = right_.steps, .left = static_cast<const std::byte*>(rows.data), .offsets = offsets};
    }
    auto* const spare = fetched_.in<std::byte>(buffers, thread);
    const Runs runs = gemm_.left->fetch_runs(buffers, piece, spare, offsets);
    if (is_signed_) {
      multiplier_.prepare(
          {reinterpret_cast<const std::uint8_t*>(spare), 0, true, spare, 0, 1, runs.count * runs.stride});
    }
    return {
        .runs = runs.count, .steps = length / kSumBytes, .left = spare, .offsets = offsets, .run_stride = runs.stride};
  }

  void compute_block(const plan::Buffers& buffers, const Tail::Bound& tail, std::int64_t task, int thread) const {
    const Block block = grid_.block(task);
    IntegerProduct product = with_left(buffers, {block.matrix, block.row, block.rows, 0, right_.depth}, thread);
    const std::int64_t* const offsets = product.offsets;
    const std::byte* const right =
        gemm_.right.address.in(buffers) + (gemm_.is_grouped ? block.matrix * right_.matrix_bytes : 0);
    const Patch origin = gemm_.origin_of(block.matrix);
    const std::int64_t tiles = divide_up(block.rows, multiplier_.tile_rows);
    product.sums = sums_.in<std::int32_t>(buffers, thread);
    product.ahead_step = std::min(kLineBytes, divide_up(multiplier_.panel_width * multiplier_.step_depth, tiles));
    for (std::int64_t column = block.column; column < block.end; column += product.columns) {
      product.columns = std::min(strip_columns_, block.end - column);
      product.sums_stride = Tail::stride_for(product.columns);
      product.right = right + column * right_.column_bytes;
      const std::int64_t next = column + product.columns;
      product.ahead = right + (next < block.end ? next : block.column) * right_.column_bytes;
      for (std::int64_t row = 0; row < block.rows; row += patch_rows_) {
        product.rows = std::min(patch_rows_, block.rows - row);
        product.offsets = offsets + row;
        const Patch patch{origin.row + block.row + row, product.rows, origin.channel + column, product.columns};
        tail.prefetch(patch);
        product.ahead = multiplier_.multiply(product);
        tail.finish(patch, product.sums);
      }
    }
  }

  const Machine& machine_;
  const Multiplier& multiplier_;
  const Tail& tail_;
  Gemm gemm_;
  bool is_signed_;
  Packing right_;
  std::int64_t matrices_;
  std::int64_t spare_stride_;  ///< An odd number of cache lines.
  Grid grid_;
  std::int64_t strip_columns_ = 0;
  std::int64_t patch_rows_ = 0;
  Scratch sums_;
  Scratch offsets_;
  Scratch fetched_;
  Scratch prepared_;
};

class IntegerGemmTactic final : public plan::Tactic {
 public:
  IntegerGemmTactic(const plan::Region& region, const Machine& machine, const Multiplier& multiplier)
      : region_(region),
        machine_(machine),
        multiplier_(multiplier),
        lowering_(region.has_anchor<ir::op::Conv>() ? kConvolution : kMatMul),
        tail_(*Tail::of(region, machine)),
        is_signed_(region.anchor->inputs[0].element() == DType::int8) {}

  Tensor pack(std::size_t operand, const Tensor& weight) const override {
    if (operand != region_.operand_index(region_.anchor->inputs[1])) return weight;
    const View view = lowering_.right(region_, {});
    const std::size_t rank = view.shape.size();
    const std::int64_t lanes = machine_.kernels.lanes;
    const Packing packing(view, multiplier_, lanes);
    const std::int64_t shift = is_signed_ && multiplier_.step_depth == kSumBytes ? 128 : 0;
    const std::int64_t matrices = rank == 2 ? 1 : view.shape[0];
    Tensor packed(DType::int8, {matrices, packing.matrix_bytes});
    std::fill_n(packed.data<std::int8_t>(), packed.size(), 0);
    for (std::int64_t matrix = 0; matrix < matrices; ++matrix) {
      for (std::int64_t column = 0; column < packing.columns; column += multiplier_.panel_width) {
        const Matrix codes{weight.data<std::int8_t>() + matrix * view.strides[0] + column * view.strides[rank - 1],
                           packing.depth, std::min(multiplier_.panel_width, packing.columns - column),
                           view.strides[rank - 2], view.strides[rank - 1]};
        pack_panel(codes, round_up(codes.columns, lanes), multiplier_.step_depth, shift,
                   packed.data<std::int8_t>() + matrix * packing.matrix_bytes + column * packing.column_bytes);
      }
    }
    return packed;
  }

  std::unique_ptr<plan::Launch> bind(const Bindings& bindings) const override {
    return std::make_unique<IntegerGemmLaunch>(machine_, multiplier_, tail_,
                                               lowering_.gemm(region_, machine_.kernels, bindings), is_signed_);
  }

 private:
  const plan::Region& region_;
  const Machine& machine_;
  const Multiplier& multiplier_;
  Lowering lowering_;
  Tail tail_;
  bool is_signed_;
};

}  // namespace

TacticPointer make_vnni(const plan::Region& region, const Machine& machine) {
  return std::make_unique<IntegerGemmTactic>(region, machine, *machine.integers.vnni);
}

TacticPointer make_widening(const plan::Region& region, const Machine& machine) {
  return std::make_unique<IntegerGemmTactic>(region, machine, machine.integers.widening);
}

}  // namespace ingot::cpu
