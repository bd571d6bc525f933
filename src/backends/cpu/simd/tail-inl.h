// The Maps after an integer anchor. Each step is done to a whole tile of registers, which repays looking it up.
#if defined(INGOT_CPU_TAIL_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef INGOT_CPU_TAIL_INL
#undef INGOT_CPU_TAIL_INL
#else
#define INGOT_CPU_TAIL_INL
#endif

#include "backends/cpu/simd/convert-inl.h"
#include "backends/cpu/simd/integer_kernels.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {

HWY_INLINE Vector add_whole(Vector a, Vector b) { return from_bits(bits(a) + bits(b)); }
HWY_INLINE Vector sub_whole(Vector a, Vector b) { return from_bits(bits(a) - bits(b)); }
HWY_INLINE Vector to_float(Vector x) { return hn::ConvertTo(kFloats, bits(x)); }

/// NaN gives `least`.
HWY_INLINE Vector clamped(Vector x, Vector least, Vector most) {
#if HWY_ARCH_X86 && HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128
  return hn::Min(hn::Max(x, least), most);
#else
  return hn::Min(hn::IfThenElse(x > least, x, least), most);
#endif
}

HWY_INLINE Vector to_unsigned_byte(Vector x) { return to_low_bits(clamped(x, all(0), all(255))); }

/// An int32 is held as its bits. Rows past the patch's end repeat its last.
template <int kRows, int kVectors, class Lanes>
class TailTile {
 public:
  HWY_INLINE TailTile(const TailPatch& patch, std::int64_t row, std::int64_t column, Lanes lanes)
      : patch_(patch), row_(row), last_row_(patch.rows - 1 - row), column_(column), lanes_(lanes) {}

  HWY_INLINE void run() const {
    Tile x;
    for_each_at(static_cast<const float*>(patch_.values), patch_.values_stride,
                [&](int r, int v, const float* place) HWY_ATTR { x[r][v] = Whole::load(place); });
    for (const TailStep& step : patch_.steps) apply(x, step);
    if (patch_.to_bytes) {
      for_each_at(static_cast<std::uint8_t*>(patch_.target), patch_.target_stride,
                  [&](int r, int v, std::uint8_t* place) HWY_ATTR { store_low_bytes(x[r][v], place, lanes_); });
    } else {
      for_each_at(static_cast<float*>(patch_.target), patch_.target_stride,
                  [&](int r, int v, float* place) HWY_ATTR { lanes_.store(x[r][v], place); });
    }
  }

 private:
  using Tile = Vector[kRows][kVectors];
  using Action = TailStep::Action;
  using Operand = TailStep::Operand;

  template <class Body>
  static HWY_INLINE void for_each(const Body& body) {
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) body(r, v);
    }
  }

  /// With each vector's place in a patch that starts at `data`.
  template <class T, class Body>
  HWY_INLINE void for_each_at(T* data, std::int64_t stride, const Body& body) const {
    data += row_ * stride + column_;
    for_each([&](int r, int v) HWY_ATTR {
      if (v == 0 && r > 0 && r <= last_row_) data += stride;
      body(r, v, data + v * kLanes);
    });
  }

  template <Vector (*kFunction)(Vector)>
  static HWY_INLINE void change(Tile& x) {
    for_each([&](int r, int v) HWY_ATTR { x[r][v] = kFunction(x[r][v]); });
  }

  template <Vector (*kFunction)(Vector, Vector)>
  HWY_INLINE void combine(Tile& x, const TailStep& step) const {
    const auto* data = static_cast<const float*>(step.data);
    if (step.kind == Operand::scalar) {
      const Vector y = all(*data);
      for_each([&](int r, int v) HWY_ATTR { x[r][v] = kFunction(x[r][v], y); });
    } else if (step.kind == Operand::per_channel) {
      data += patch_.channel + column_;
      for_each([&](int r, int v) HWY_ATTR { x[r][v] = kFunction(x[r][v], lanes_.load(data + v * kLanes)); });
    } else {
      for_each_at(data + patch_.start, patch_.channels,
                  [&](int r, int v, const float* place) HWY_ATTR { x[r][v] = kFunction(x[r][v], lanes_.load(place)); });
    }
  }

  HWY_INLINE void mul_add(Tile& x, const TailStep& step) const {
    const float* const factors = static_cast<const float*>(step.data) + patch_.channel + column_;
    const float* const terms = static_cast<const float*>(step.more_data) + patch_.channel + column_;
    for_each([&](int r, int v) HWY_ATTR {
      x[r][v] = hn::MulAdd(x[r][v], lanes_.load(factors + v * kLanes), lanes_.load(terms + v * kLanes));
    });
  }

  static HWY_INLINE void round_as_unsigned(Tile& x, const TailStep& step) {
    const Vector least = all(-step.zero);
    const Vector most = all(255 - step.zero);
    for_each([&](int r, int v) HWY_ATTR { x[r][v] = clamped(hn::Round(x[r][v]), least, most); });
  }

  template <class Code>
  HWY_INLINE void add_codes(Tile& x, const TailStep& step) const {
    const Code* const codes = static_cast<const Code*>(step.data) + patch_.start;
    const Vector zero = all(step.zero);
    const Vector scale = all(step.scale);
    for_each_at(codes, patch_.channels, [&](int r, int v, const Code* place) HWY_ATTR {
      const Vector code = hn::ConvertTo(kFloats, load_integers(place, lanes_));
      x[r][v] = hn::MulAdd(code - zero, scale, x[r][v]);
    });
  }

  HWY_INLINE void apply(Tile& x, const TailStep& step) const {
    // clang-format off
    switch (step.action) {
      case Action::add_whole: return combine<add_whole>(x, step);
      case Action::sub_whole: return combine<sub_whole>(x, step);
      case Action::to_float: return change<to_float>(x);
      case Action::add: return combine<add>(x, step);
      case Action::sub: return combine<sub>(x, step);
      case Action::mul: return combine<mul>(x, step);
      case Action::div: return combine<div>(x, step);
      case Action::min: return combine<min>(x, step);
      case Action::max: return combine<max>(x, step);
      case Action::relu: return change<relu>(x);
      case Action::add_unsigned_codes: return add_codes<std::uint8_t>(x, step);
      case Action::add_signed_codes: return add_codes<std::int8_t>(x, step);
      case Action::round_to_half: return change<rounded_to_half>(x);
      case Action::quantize_unsigned: return combine<quantize<std::uint8_t>>(x, step);
      case Action::quantize_signed: return combine<quantize<std::int8_t>>(x, step);
      case Action::to_byte: return change<to_low_bits>(x);
      case Action::mul_add: return mul_add(x, step);
      case Action::round_as_unsigned: return round_as_unsigned(x, step);
      case Action::to_unsigned_byte: return change<to_unsigned_byte>(x);
    }
    // clang-format on
  }

  const TailPatch& patch_;
  std::int64_t row_;
  std::int64_t last_row_;
  std::int64_t column_;
  Lanes lanes_;
};

// Flattened, since one call would put the tile in memory.
template <int kRows, int kVectors, class Lanes>
HWY_NOINLINE HWY_FLATTEN void finish_tile(const TailPatch& patch, std::int64_t row, std::int64_t column, Lanes lanes) {
  TailTile<kRows, kVectors, Lanes>(patch, row, column, lanes).run();
}

inline void finish_patch(const TailPatch& patch) {
  constexpr int kRows = 6;
  constexpr int kVectors = kLanes == 16 || HWY_ARCH_ARM_A64 ? 4 : 2;
  for (std::int64_t row = 0; row < patch.rows; row += kRows) {
    std::int64_t column = 0;
    for (; column + kVectors * kLanes <= patch.columns; column += kVectors * kLanes)
      finish_tile<kRows, kVectors>(patch, row, column, Whole{});
    for_each_vector(patch.columns - column,
                    [&](std::int64_t i, auto lanes) HWY_ATTR { finish_tile<kRows, 1>(patch, row, column + i, lanes); });
  }
}

}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
