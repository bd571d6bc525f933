// Each task packs the keys and values of one head, and then takes a few queries at a time through both products and
// the softmax between them, so that the scores never leave the cache.
#include <algorithm>
#include <numeric>

#include "backends/cpu/gemm.h"
#include "backends/cpu/threads.h"

namespace ingot::cpu {
namespace {

constexpr std::int64_t kQueriesAtOnce = 48;

/// The [length, size] matrix of one head, from a view [batch, length, heads, size].
Matrix head_of(const View& view, const plan::Buffers& buffers, std::int64_t batch, std::int64_t head) {
  return {view.address.in<float>(buffers) + batch * view.strides[0] + head * view.strides[2], view.shape[1],
          view.shape[3], view.strides[1], view.strides[3]};
}

Matrix rows_of(Matrix matrix, std::int64_t first, std::int64_t count) {
  matrix.data = static_cast<const float*>(matrix.data) + first * matrix.row_stride;
  matrix.rows = count;
  return matrix;
}

Matrix turned(const Matrix& matrix) {
  return {matrix.data, matrix.columns, matrix.rows, matrix.column_stride, matrix.row_stride};
}

void prefetch_row(const Matrix& matrix, std::int64_t row) {
  if (row >= matrix.rows || matrix.column_stride != 1) return;
  for (std::int64_t i = 0; i < matrix.columns; i += kLineFloats)
    __builtin_prefetch(static_cast<const float*>(matrix.data) + row * matrix.row_stride + i, 0, 2);
}

class AttentionLaunch final : public CpuLaunch {
 public:
  AttentionLaunch(const plan::Region& region, const Machine& machine, const Bindings& bindings)
      : machine_(machine),
        q_(view_of(region, region.anchor->inputs[0], bindings)),
        k_(view_of(region, region.anchor->inputs[1], bindings)),
        v_(view_of(region, region.anchor->inputs[2], bindings)),
        sequences_(q_.shape[0]),
        most_queries_(q_.shape[1]),
        most_keys_(k_.shape[1]) {
    if (const auto* packed = region.anchor->as<ir::op::PackedAttention>()) {
      attention_ = packed->each;
      spans_ = view_of(region, region.anchor->inputs[4], bindings);
      sequences_ = spans_->shape[0];
      most_queries_ = most_keys_ = packed->longest.evaluate(bindings);
    } else {
      attention_ = *region.anchor->as<ir::op::Attention>();
    }
    if (region.anchor->inputs.size() > 3) {
      const View bias = view_of(region, region.anchor->inputs[3], bindings);
      bias_ = permuted(broadcast_view(bias, {sequences_, heads(), most_queries_, most_keys_}), {0, 2, 1, 3});
    }
    // Heads are split only where there are too few to share evenly, since each part packs them again.
    const std::int64_t matrices = sequences_ * heads();
    const std::int64_t even = machine.threads / std::gcd<std::int64_t>(matrices, machine.threads);
    parts_ = std::min({even, divide_up(4 * machine.threads, matrices), divide_up(most_queries_, kQueriesAtOnce)});

    const std::int64_t width = machine.kernels.panel_width;
    const std::int64_t rows = std::min(most_queries_, kQueriesAtOnce);
    queries_ = reserve(rows * size(), machine.threads);
    keys_ = reserve(size() * round_up(most_keys_, width), machine.threads);
    values_ = reserve(most_keys_ * round_up(value_size(), width), machine.threads);
    scores_ = reserve(rows * score_stride(), machine.threads);
    bias_row_ = reserve(most_keys_, machine.threads);
  }

  void run(const plan::Buffers& buffers) const override {
    for_each_task(machine_.threads, sequences_ * heads() * parts_, [&](std::int64_t task, int thread) {
      const Head head = head_at(buffers, thread, task / parts_ / heads(), task / parts_ % heads());
      const std::int64_t following = (task / parts_ + 1) % (sequences_ * heads());
      const Head next = head_at(buffers, thread, following / heads(), following % heads());
      const std::int64_t width = machine_.kernels.panel_width;
      pack_panels(turned(head.k), width, head.own(keys_));
      pack_panels(head.v, width, head.own(values_));

      const std::int64_t end = head.q.rows * (task % parts_ + 1) / parts_;
      for (std::int64_t first = head.q.rows * (task % parts_) / parts_; first < end; first += kQueriesAtOnce) {
        attend(head, next, first, std::min(kQueriesAtOnce, end - first));
      }
    });
  }

 private:
  struct Head {
    const plan::Buffers& buffers;
    int thread;
    Matrix q;
    Matrix k;
    Matrix v;
    Matrix bias;  ///< With no data if there is none.
    float* result;

    float* own(const Scratch& scratch) const { return scratch.in(buffers, thread); }
  };

  std::int64_t heads() const { return q_.shape[2]; }
  std::int64_t size() const { return q_.shape[3]; }
  std::int64_t value_size() const { return v_.shape[3]; }
  std::int64_t result_stride() const { return heads() * value_size(); }
  // Whole panels, in an odd number of cache lines.
  std::int64_t score_stride() const {
    return round_up(most_keys_, std::max<std::int64_t>(machine_.kernels.panel_width, 16)) | 16;
  }

  Head head_at(const plan::Buffers& buffers, int thread, std::int64_t sequence, std::int64_t index) const {
    const std::int64_t batch = spans_ ? 0 : sequence;
    const std::int64_t shared = index / (heads() / k_.shape[2]);
    Head head{
        buffers,
        thread,
        head_of(q_, buffers, batch, index),
        head_of(k_, buffers, batch, shared),
        head_of(v_, buffers, batch, shared),
        bias_ ? head_of(*bias_, buffers, sequence, index) : Matrix{},
        static_cast<float*>(buffers.results.front()) + batch * q_.shape[1] * result_stride() + index * value_size()};
    if (!spans_) return head;

    const auto field = [&](std::int64_t column) {
      return spans_->address.in<std::int64_t>(buffers)[sequence * spans_->strides[0] + column * spans_->strides[1]];
    };
    for (Matrix* matrix : {&head.q, &head.k, &head.v}) *matrix = rows_of(*matrix, field(0), field(1));
    head.bias = turned(rows_of(turned(rows_of(head.bias, field(2), field(1))), field(2), field(1)));
    head.result += field(0) * result_stride();
    return head;
  }

  std::int64_t keys_seen_by(const Head& head, std::int64_t query) const {
    return attention_.causal ? std::max<std::int64_t>(query + 1 + head.k.rows - head.q.rows, 0) : head.k.rows;
  }

  void attend(const Head& head, const Head& next, std::int64_t first, std::int64_t count) const {
    const Kernels& kernels = machine_.kernels;
    const std::int64_t seen = keys_seen_by(head, first + count - 1);
    float* const scores = head.own(scores_);
    copy_matrix(rows_of(head.q, first, count), head.own(queries_), size());
    kernels.multiply({.rows = count,
                      .columns = round_up(seen, kernels.lanes),
                      .depth = size(),
                      .left = head.own(queries_),
                      .left_stride = size(),
                      .right = head.own(keys_),
                      .panel_stride = size() * kernels.panel_width,
                      .result = scores,
                      .result_stride = score_stride(),
                      .is_result_cached = true});

    for (std::int64_t row = 0; row < count; ++row) {
      // A head's rows are too far apart for the processor to see them coming.
      for (const Matrix* matrix : {&next.q, &next.k, &next.v}) prefetch_row(*matrix, first + row);
      weigh(head, first + row, scores + row * score_stride(), seen);
    }

    float* const result = head.result + first * result_stride();
    kernels.multiply({.rows = count,
                      .columns = value_size(),
                      .depth = seen,
                      .left = scores,
                      .left_stride = score_stride(),
                      .right = head.own(values_),
                      .panel_stride = head.v.rows * kernels.panel_width,
                      .result = result,
                      .result_stride = result_stride()});

    // A query that is before all keys has the softmax of nothing but minus infinity.
    if (attention_.zero_masked_rows || head.k.rows == 0) return;
    for (std::int64_t row = 0; row < count && keys_seen_by(head, first + row) == 0; ++row) {
      std::fill_n(result + row * result_stride(), value_size(), std::numeric_limits<float>::quiet_NaN());
    }
  }

  /// Turns the scores of one query into `count` weights.
  void weigh(const Head& head, std::int64_t query, float* scores, std::int64_t count) const {
    const std::int64_t seen = keys_seen_by(head, query);
    const bool is_sound = machine_.kernels.softmax({.input = scores,
                                                    .result = scores,
                                                    .length = seen,
                                                    .scale = static_cast<float>(attention_.scale),
                                                    .bias = bias_of(head, query),
                                                    .has_room = true});
    std::fill(scores + (!is_sound && attention_.zero_masked_rows ? 0 : seen), scores + count, 0.0F);
  }

  const float* bias_of(const Head& head, std::int64_t query) const {
    if (!bias_) return nullptr;
    const Matrix row = rows_of(head.bias, query, 1);
    if (row.column_stride == 1) return static_cast<const float*>(row.data);
    copy_matrix(row, head.own(bias_row_), 0);
    return head.own(bias_row_);
  }

  const Machine& machine_;
  ir::op::Attention attention_;
  View q_;
  View k_;
  View v_;
  std::optional<View> bias_;   ///< [sequences, queries, heads, keys]
  std::optional<View> spans_;  ///< Of packed sequences.
  std::int64_t sequences_;
  std::int64_t most_queries_;
  std::int64_t most_keys_;
  std::int64_t parts_ = 1;
  Scratch queries_;
  Scratch keys_;
  Scratch values_;
  Scratch scores_;
  Scratch bias_row_;
};

}  // namespace

TacticPointer make_attention(const plan::Region& region, const Machine& machine) {
  return std::make_unique<PlainTactic<AttentionLaunch>>(region, machine);
}

}  // namespace ingot::cpu
