// The transforms of Winograd's F(4x4, 3x3), with a vector along the channels. Each is done along one axis and then the
// other. The points are 0, a, -a, b, -b and infinity, and their normalising factors are left to the last transform.
#if defined(INGOT_CPU_WINOGRAD_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef INGOT_CPU_WINOGRAD_INL
#undef INGOT_CPU_WINOGRAD_INL
#else
#define INGOT_CPU_WINOGRAD_INL
#endif

#include <bit>

#include "backends/cpu/simd/product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {

// Their powers are exact in float32, and they lose fewer bits than 1 and 2 do.
inline constexpr float kA = 0.625F;
inline constexpr float kB = 1.5F;
inline constexpr float kAA = kA * kA;
inline constexpr float kBB = kB * kB;

HWY_INLINE Vector plus(Vector x, float factor, Vector y) { return hn::MulAdd(all(factor), y, x); }
HWY_INLINE Vector minus(Vector x, float factor, Vector y) { return hn::NegMulAdd(all(factor), y, x); }

/// `read(i)` gives the six inputs, and `write(point, value)` takes the results.
template <class Read, class Write>
HWY_INLINE void spread_inputs(const Read& read, const Write& write) {
  const Vector d[] = {read(0), read(1), read(2), read(3), read(4), read(5)};
  const Vector even_a = minus(d[4], kBB, d[2]);
  const Vector odd_a = minus(d[3], kBB, d[1]);
  const Vector even_b = minus(d[4], kAA, d[2]);
  const Vector odd_b = minus(d[3], kAA, d[1]);
  write(0, plus(minus(even_a, kAA, d[2]), kAA * kBB, d[0]));
  write(1, plus(even_a, kA, odd_a));
  write(2, minus(even_a, kA, odd_a));
  write(3, plus(even_b, kB, odd_b));
  write(4, minus(even_b, kB, odd_b));
  write(5, minus(minus(d[5], kBB, d[3]), kAA, odd_a));
}

template <class Write>
HWY_INLINE void spread_taps(Vector first, Vector middle, Vector last, const Write& write) {
  const Vector even_a = plus(first, kAA, last);
  const Vector even_b = plus(first, kBB, last);
  write(0, first);
  write(1, plus(even_a, kA, middle));
  write(2, minus(even_a, kA, middle));
  write(3, plus(even_b, kB, middle));
  write(4, minus(even_b, kB, middle));
  write(5, last);
}

/// From six points to four results.
template <class Read, class Write>
HWY_INLINE void collect_sums(const Read& read, const Write& write) {
  const Vector m[] = {read(0), read(1), read(2), read(3), read(4), read(5)};
  const Vector for_a = all(1 / (2 * kAA * (kAA - kBB)));
  const Vector for_b = all(1 / (2 * kBB * (kBB - kAA)));
  const Vector even_a = (m[1] + m[2]) * for_a;
  const Vector odd_a = (m[1] - m[2]) * for_a;
  const Vector even_b = (m[3] + m[4]) * for_b;
  const Vector odd_b = (m[3] - m[4]) * for_b;
  write(0, plus(even_a + even_b, 1 / (kAA * kBB), m[0]));
  write(1, plus(odd_a * all(kA), kB, odd_b));
  write(2, plus(even_a * all(kAA), kBB, even_b));
  write(3, plus(plus(m[5], kAA * kA, odd_a), kBB * kB, odd_b));
}

/// Stores the values that it is given at one point after another.
class PointWriter {
 public:
  PointWriter(Points points, std::int64_t index) : place_(points.data + index), stride_(points.stride) {}

  HWY_INLINE void operator()(int /*point*/, Vector value) const {
    Whole::store(value, place_);
    place_ += stride_;
  }

 private:
  mutable float* place_;
  std::int64_t stride_;
};

HWY_FLATTEN inline void transform_patch(const float* const* pixels, std::int64_t first, std::int64_t channels,
                                        Points target) {
  for_each_vector(channels, [=](std::int64_t i, auto lanes) HWY_ATTR {
    Vector half[kWinogradPatch][kWinogradPatch];
    for (int x = 0; x < kWinogradPatch; ++x) {
      spread_inputs([&](int y) HWY_ATTR { return lanes.load(pixels[y * kWinogradPatch + x] + first + i); },
                    [&](int y, Vector value) HWY_ATTR { half[y][x] = value; });
    }
    const PointWriter writer(target, i);
    for (const auto& line : half) spread_inputs([&](int x) HWY_ATTR { return line[x]; }, writer);
  });
}

HWY_FLATTEN inline void transform_filters(const float* taps, std::int64_t tap_stride, std::int64_t count,
                                          Points target) {
  for (std::int64_t i = 0; i < count; i += kLanes) {
    const auto tap = [&](int index) HWY_ATTR { return Whole::load(taps + index * tap_stride + i); };
    Vector half[kWinogradPatch][3];
#pragma GCC unroll 3
    for (int x = 0; x < 3; ++x)
      spread_taps(tap(x), tap(3 + x), tap(6 + x), [&](int y, Vector value) HWY_ATTR { half[y][x] = value; });
    const PointWriter writer(target, i);
#pragma GCC unroll 6
    for (const auto& line : half) spread_taps(line[0], line[1], line[2], writer);
  }
}

using Bits = hn::RebindToSigned<Floats>;

// Magnitudes are compared by their bits, in which NaN is the largest.
HWY_INLINE void keep_largest(Vector x, float* largest) {
  Whole::store(hn::BitCast(kFloats, hn::Max(hn::BitCast(Bits(), abs(x)), hn::BitCast(Bits(), Whole::load(largest)))),
               largest);
}

HWY_FLATTEN inline void restore_tile(Points sums, const WinogradResult& arguments, float* sizes) {
  const WinogradResult tile = arguments;
  for_each_vector(tile.channels, [&](std::int64_t i, auto lanes) HWY_ATTR {
    Vector half[kWinogradTile][kWinogradPatch];
    for (int x = 0; x < kWinogradPatch; ++x) {
      collect_sums([&](int y) HWY_ATTR { return Whole::load(sums.data + (y * kWinogradPatch + x) * sums.stride + i); },
                   [&](int y, Vector value) HWY_ATTR { half[y][x] = value; });
    }
    const Vector bias = tile.bias != nullptr ? lanes.load(tile.bias + i) : all(0);
    for (std::int64_t y = 0; y < tile.height; ++y) {
      collect_sums([&](int x) HWY_ATTR { return half[y][x]; },
                   [&](int x, Vector sum) HWY_ATTR {
                     if (x >= tile.width) return;
                     keep_largest(sum, sizes + (y * kWinogradTile + x) * kLanes);
                     const std::int64_t place = y * tile.line_stride + x * tile.pixel_stride + i;
                     const Vector value =
                         tile.addend != nullptr ? sum + bias + lanes.load(tile.addend + place) : sum + bias;
                     lanes.store(tile.relu ? relu(value) : value, tile.result + place);
                   });
    }
  });
}

inline bool is_even(const float* sizes, std::int64_t height, std::int64_t width) {
  constexpr float kWidestRatio = 256;
  std::int32_t least = std::numeric_limits<std::int32_t>::max();
  std::int32_t most = 0;
  for (std::int64_t y = 0; y < height; ++y) {
    for (std::int64_t x = 0; x < width; ++x) {
      const auto bits = hn::BitCast(Bits(), Whole::load(sizes + (y * kWinogradTile + x) * kLanes));
      const std::int32_t size = hn::GetLane(hn::MaxOfLanes(Bits(), bits));
      least = std::min(least, size);
      most = std::max(most, size);
    }
  }
  return std::bit_cast<float>(most) < kInfinity &&
         std::bit_cast<float>(most) <= kWidestRatio * std::bit_cast<float>(least);
}

}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
