// Maps, reductions, softmax and norms over dense arrays.
#if defined(INGOT_CPU_ROWS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef INGOT_CPU_ROWS_INL
#undef INGOT_CPU_ROWS_INL
#else
#define INGOT_CPU_ROWS_INL
#endif

#include <cmath>

#include "backends/cpu/simd/kernels.h"
#include "backends/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {

inline constexpr int kAbreast = 4;

using Binary = Vector (*)(Vector, Vector);

/// Stores `compute(index, lanes)` for each vector. A long function's steps wait for each other, and the processor does
/// not look far enough ahead to overlap two calls, so several are written side by side.
template <class Compute>
HWY_INLINE void map_vectors(float* result, std::int64_t count, const Compute& compute) {
  std::int64_t done = 0;
  for (; done + kAbreast * kLanes <= count; done += kAbreast * kLanes) {
    Vector values[kAbreast];
#pragma GCC unroll 4
    for (int v = 0; v < kAbreast; ++v) values[v] = compute(done + v * kLanes, Whole{});
#pragma GCC unroll 4
    for (int v = 0; v < kAbreast; ++v) Whole::store(values[v], result + done + v * kLanes);
  }
  for_each_vector(count - done, [&](std::int64_t i, auto lanes)
                                    HWY_ATTR { lanes.store(compute(done + i, lanes), result + done + i); });
}

template <Vector (*kFunction)(Vector)>
HWY_FLATTEN void map_unary(const void* const* operands, void* result, std::int64_t count) {
  const auto* x = static_cast<const float*>(operands[0]);
  map_vectors(static_cast<float*>(result), count,
              [x](std::int64_t i, auto lanes) HWY_ATTR { return kFunction(lanes.load(x + i)); });
}

template <Binary kFunction>
HWY_FLATTEN void map_binary(const void* const* operands, void* result, std::int64_t count) {
  const auto* a = static_cast<const float*>(operands[0]);
  const auto* b = static_cast<const float*>(operands[1]);
  map_vectors(static_cast<float*>(result), count,
              [a, b](std::int64_t i, auto lanes) HWY_ATTR { return kFunction(lanes.load(a + i), lanes.load(b + i)); });
}

inline MapKernel find_map(ir::Fn function) {
  // clang-format off
  switch (function) {
    case ir::Fn::add: return map_binary<add>;
    case ir::Fn::sub: return map_binary<sub>;
    case ir::Fn::mul: return map_binary<mul>;
    case ir::Fn::div: return map_binary<div>;
    case ir::Fn::min: return map_binary<min>;
    case ir::Fn::max: return map_binary<max>;
    case ir::Fn::neg: return map_unary<neg>;
    case ir::Fn::abs: return map_unary<abs>;
    case ir::Fn::sqrt: return map_unary<sqrt>;
    case ir::Fn::rsqrt: return map_unary<rsqrt>;
    case ir::Fn::exp: return map_unary<exp>;
    case ir::Fn::erf: return map_unary<erf>;
    case ir::Fn::tanh: return map_unary<tanh>;
    case ir::Fn::sigmoid: return map_unary<sigmoid>;
    case ir::Fn::silu: return map_unary<silu>;
    case ir::Fn::gelu: return map_unary<gelu>;
    case ir::Fn::gelu_tanh: return map_unary<gelu_tanh>;
    default: return nullptr;
  }
  // clang-format on
}

inline void copy_rows(const RowCopy& arguments) {
  RowCopy copy = arguments;
  for (; copy.rows > 0; --copy.rows, copy.source += copy.source_stride, copy.target += copy.target_stride) {
    for_each_vector(copy.columns, [&](std::int64_t i, auto lanes) HWY_ATTR {
      const Vector x = lanes.load(copy.source + i);
      lanes.store(copy.factors != nullptr ? x * lanes.load(copy.factors + i) : x, copy.target + i);
    });
  }
}

template <Binary kCombine>
HWY_INLINE float combine_lanes(Vector x) {
  float lanes[2 * kLanes] = {};
  for (std::int64_t half = kLanes / 2; half > 0; half /= 2) {
    Whole::store(x, lanes);
    x = kCombine(x, Whole::load(lanes + half));
  }
  return hn::GetLane(x);
}

/// Sums `term(index, lanes)` over a row. Long rows are summed in pieces, to bound the rounding error.
template <class Term>
HWY_INLINE float sum_of(std::int64_t length, const Term& term) {
  constexpr std::int64_t kPiece = 64 * kLanes;
  double total = 0;
  for (std::int64_t start = 0; start < length; start += kPiece) {
    Vector sum = all(0);
    for_each_vector(std::min(kPiece, length - start),
                    [&](std::int64_t i, auto lanes) HWY_ATTR { sum = sum + lanes.padded(term(start + i, lanes), 0); });
    total += hn::GetLane(hn::SumOfLanes(kFloats, sum));
  }
  return static_cast<float>(total);
}

template <Binary kCombine>
void reduce_columns_by(float neutral, const float* matrix, std::int64_t rows, std::int64_t columns, float* totals) {
  if (columns == 1) {
    Vector total = Part{1}.padded(all(*totals), neutral);
    // Four vectors are combined before they meet the total, whose latency would else set the pace.
    for (; rows >= 4 * kLanes; rows -= 4 * kLanes, matrix += 4 * kLanes) {
      total = kCombine(total, kCombine(kCombine(Whole::load(matrix), Whole::load(matrix + kLanes)),
                                       kCombine(Whole::load(matrix + 2 * kLanes), Whole::load(matrix + 3 * kLanes))));
    }
    for_each_vector(rows, [&](std::int64_t i, auto lanes)
                              HWY_ATTR { total = kCombine(total, lanes.padded(lanes.load(matrix + i), neutral)); });
    *totals = combine_lanes<kCombine>(total);
    return;
  }
  for_each_vector(columns, [=](std::int64_t i, auto lanes) HWY_ATTR {
    Vector total = lanes.load(totals + i);
    for (std::int64_t row = 0; row < rows; ++row) total = kCombine(total, lanes.load(matrix + row * columns + i));
    lanes.store(total, totals + i);
  });
}

inline void reduce_columns(ir::Reduction reduction, const float* matrix, std::int64_t rows, std::int64_t columns,
                           float* totals) {
  const auto reduce = reduction == ir::Reduction::product ? reduce_columns_by<mul>
                      : reduction == ir::Reduction::min   ? reduce_columns_by<min>
                      : reduction == ir::Reduction::max   ? reduce_columns_by<max>
                                                          : reduce_columns_by<add>;
  reduce(neutral_value(reduction), matrix, rows, columns, totals);
}

// The maximum may miss a NaN, but the sum does not.
template <bool kHasRoom>
HWY_FLATTEN bool softmax_of(SoftmaxRow row) {
  const auto widest = [](auto lanes) HWY_ATTR {
    if constexpr (kHasRoom)
      return Whole{};
    else
      return lanes;
  };
  float* const y = row.result;
  Vector largest = all(-kInfinity);
  for_each_vector(row.length, [&](std::int64_t i, auto lanes) HWY_ATTR {
    Vector x = widest(lanes).load(row.input + i) * all(row.scale);
    if (row.bias != nullptr) x = x + lanes.load(row.bias + i);
    x = lanes.padded(x, -kInfinity);
    widest(lanes).store(x, y + i);
    largest = hn::Max(largest, x);
  });
  largest = hn::MaxOfLanes(kFloats, largest);

  const float sum = sum_of(row.length, [&](std::int64_t i, auto lanes) HWY_ATTR {
    const Vector shifted = widest(lanes).load(y + i) - largest;
    const Vector power = exp_of_negative(shifted);
    widest(lanes).store(row.log ? shifted : power, y + i);
    return power;
  });

  const Vector factor = all(row.log ? 1 : 1 / sum);
  const Vector offset = all(row.log ? -std::log(sum) : 0);
  for_each_vector(row.length, [&](std::int64_t i, auto lanes) HWY_ATTR {
    widest(lanes).store(hn::MulAdd(widest(lanes).load(y + i), factor, offset), y + i);
  });
  return !std::isnan(sum);
}

inline bool softmax(const SoftmaxRow& row) { return row.has_room ? softmax_of<true>(row) : softmax_of<false>(row); }

inline void norm(const NormRow& row) {
  const float* const x = row.input;
  float* const y = row.result;
  const auto count = static_cast<float>(row.length);
  const auto element = [&](std::int64_t i, auto lanes) HWY_ATTR { return lanes.load(x + i); };
  const Vector mean = all(row.centre ? sum_of(row.length, element) / count : 0);
  const float squares = sum_of(row.length, [&](std::int64_t i, auto lanes) HWY_ATTR {
    const Vector centred = element(i, lanes) - mean;
    return centred * centred;
  });
  const Vector factor = all(1 / std::sqrt(squares / count + row.epsilon));
  for_each_vector(row.length, [&](std::int64_t i, auto lanes)
                                  HWY_ATTR { lanes.store((element(i, lanes) - mean) * factor, y + i); });
}

}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
