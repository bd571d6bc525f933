// Each value becomes an unsigned key, and the order of the keys, then of the indices, is the result's.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>
#include <type_traits>

#include "backends/cpu/tactics.h"
#include "backends/cpu/threads.h"
#include "backends/cpu/view.h"
#include "base/error.h"

namespace ingot::cpu {
namespace {

template <class T>
using KeyOf = std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>;

/// In the order of the values, with NaN above all and both zeros as one.
template <class T>
KeyOf<T> ordered_key(T value) {
  using Key = KeyOf<T>;
  constexpr Key kSign = Key{1} << (8 * sizeof(Key) - 1);
  if constexpr (std::is_integral_v<T>) {
    return static_cast<Key>(value) ^ (std::is_signed_v<T> ? kSign : 0);
  } else {
    if (std::isnan(value)) return ~Key{0};
    // Adding 0 turns -0 into 0.
    const Key bits = std::bit_cast<Key>(value + 0);
    return (bits & kSign) != 0 ? ~bits : bits | kSign;
  }
}

template <class Key>
struct Entry {
  Key key;
  std::uint32_t index;

  bool operator<(const Entry& other) const {
    if constexpr (sizeof(Key) == 4) {
      return (std::uint64_t{key} << 32 | index) < (std::uint64_t{other.key} << 32 | other.index);
    } else {
      return key != other.key ? key < other.key : index < other.index;
    }
  }
};

/// Leaves the first `count` in order. `entries` has room for twice as many, and is thinned whenever it is full.
template <class Key>
void select_few(const auto& key_at, std::uint32_t length, std::int64_t count, Entry<Key>* entries) {
  Entry<Key>* const last = entries + count - 1;
  Entry<Key>* end = entries;
  std::uint32_t index = 0;
  for (; index < 2 * count; ++index) *end++ = {key_at(index), index};
  while (true) {
    std::nth_element(entries, last, end);
    if (index == length) break;
    const Key worst = last->key;
    for (end = last + 1; index < length && end != entries + 2 * count; ++index) {
      if (const Key key = key_at(index); key < worst) *end++ = {key, index};
    }
  }
  std::sort(entries, last);
}

/// Sorts entries whose indices are in order, a byte of the key at a time. Returns the buffer that they end up in.
template <class Key>
Entry<Key>* sort_all(Entry<Key>* entries, Entry<Key>* spare, std::int64_t length) {
  constexpr std::int64_t kLeastWorthCounting = 64;
  if (length < kLeastWorthCounting) {
    std::sort(entries, entries + length);
    return entries;
  }
  Key varying = 0;
  for (const Entry<Key>& entry : std::span(entries, length)) varying |= entry.key ^ entries->key;
  for (std::size_t shift = 0; shift < 8 * sizeof(Key); shift += 8) {
    const auto digit = [shift](Key key) { return static_cast<std::uint8_t>(key >> shift); };
    if (digit(varying) == 0) continue;
    std::array<std::uint32_t, 256> places{};
    for (const Entry<Key>& entry : std::span(entries, length)) ++places[digit(entry.key)];
    std::exclusive_scan(places.begin(), places.end(), places.begin(), 0U);
    for (const Entry<Key>& entry : std::span(entries, length)) spare[places[digit(entry.key)]++] = entry;
    std::swap(entries, spare);
  }
  return entries;
}

template <class T>
class TopKLaunch final : public CpuLaunch {
  using Key = KeyOf<T>;

 public:
  TopKLaunch(const plan::Region& region, const Machine& machine, const Bindings& bindings)
      : threads_(machine.threads),
        top_k_(*region.anchor->as<ir::op::TopK>()),
        x_(view_of(region, region.anchor->inputs[0], bindings)),
        length_(x_.shape[top_k_.axis]),
        count_(top_k_.count.evaluate(bindings)),
        inner_(element_count(std::span(x_.shape).subspan(top_k_.axis + 1))),
        lines_(element_count(std::span(x_.shape).first(top_k_.axis)) * inner_),
        entries_(reserve<Entry<Key>>(2 * (keeps_few() ? count_ : length_), lines_ == 1 ? 1 : threads_)) {
    if (length_ >> 32 != 0) fail(ErrorCode::unsupported, "cpu cannot sort an axis of {} elements; use ref", length_);
  }

  void run(const plan::Buffers& buffers) const override {
    for_each_range(threads_, lines_, length_, [&](std::int64_t begin, std::int64_t end, int thread) {
      auto* const entries = entries_.in<Entry<Key>>(buffers, lines_ == 1 ? 0 : thread);
      for (std::int64_t line = begin; line < end; ++line) sort_line(buffers, line, entries);
    });
  }

 private:
  bool keeps_few() const {
    constexpr std::int64_t kEntriesForEachKept = 24;
    return count_ * kEntriesForEachKept <= length_;
  }

  void sort_line(const plan::Buffers& buffers, std::int64_t line, Entry<Key>* entries) const {
    const auto start = [&](std::int64_t length) { return line / inner_ * length * inner_ + line % inner_; };
    const T* const x = x_.address.in<T>(buffers) + start(length_);
    const Key flipped = top_k_.largest ? ~Key{0} : 0;
    const auto key_at = [x, flipped, step = inner_](std::int64_t index) {
      return ordered_key(x[index * step]) ^ flipped;
    };
    if (keeps_few()) {
      select_few(key_at, length_, count_, entries);
    } else {
      for (std::uint32_t index = 0; index < length_; ++index) entries[index] = {key_at(index), index};
      entries = sort_all(entries, entries + length_, length_);
    }

    T* const values = static_cast<T*>(buffers.results[0]) + start(count_);
    std::int64_t* const indices = static_cast<std::int64_t*>(buffers.results[1]) + start(count_);
    for (std::int64_t rank = 0; rank < count_; ++rank) {
      const std::int64_t index = entries[rank].index;
      values[rank * inner_] = x[index * inner_];
      indices[rank * inner_] = index;
    }
  }

  int threads_;
  ir::op::TopK top_k_;
  View x_;
  std::int64_t length_;
  std::int64_t count_;
  std::int64_t inner_;
  std::int64_t lines_;
  Scratch entries_;
};

template <class T>
TacticPointer make_for(const plan::Region& region, const Machine& machine) {
  return std::make_unique<PlainTactic<TopKLaunch<T>>>(region, machine);
}

using Maker = TacticPointer (*)(const plan::Region&, const Machine&);

Maker maker_for(const ir::Node& node) {
  // clang-format off
  switch (node.inputs[0].element()) {
    case DType::float32: return make_for<float>;
    case DType::float64: return make_for<double>;
    case DType::int8: return make_for<std::int8_t>;
    case DType::int16: return make_for<std::int16_t>;
    case DType::int32: return make_for<std::int32_t>;
    case DType::int64: return make_for<std::int64_t>;
    case DType::uint8: return make_for<std::uint8_t>;
    case DType::uint16: return make_for<std::uint16_t>;
    case DType::uint32: return make_for<std::uint32_t>;
    case DType::uint64: return make_for<std::uint64_t>;
    default: return nullptr;
  }
  // clang-format on
}

}  // namespace

bool can_sort(const ir::Node& node) { return node.is<ir::op::TopK>() && maker_for(node) != nullptr; }

TacticPointer make_top_k(const plan::Region& region, const Machine& machine) {
  return maker_for(*region.anchor)(region, machine);
}

}  // namespace ingot::cpu
