// The softmax of attention, computed as tiles of keys stream by. It works on 16 queries of a warp, whose scores and
// sums are laid out as mma.cuh's `multiply_add` leaves them, 8 columns after 8.
#pragma once

#include "mma.cuh"

namespace ingot {

/// An operand, with its strides in elements. For the bias a row is a query and a column a key.
template <class T>
struct HeadView {
  const T* data;
  long long batch, head, row, column;

  __forceinline__ const T* at(int b, int h) const { return data + b * batch + h * head; }
};

template <class T, class Bias>
struct AttentionArguments {
  HeadView<T> q, k, v;
  HeadView<Bias> bias;
  T* result;  // Null with a tail.
  int heads, heads_per_key, queries, keys;
  float scale;
  const long long* spans;  // Of packed sequences, for which `queries` and `keys` start as the longest length.
};

struct AttentionOptions {
  int depth;        // Of a query and a key: a multiple of 8.
  int value_depth;  // Likewise.
  int warps;
  int slabs;  // Of 16 queries, for each warp.
  int keys;   // In a tile.
  bool has_bias;
  bool is_causal;
  bool zero_masked_rows;
  bool is_packed;
};

/// The queries that a block takes.
template <int Queries>
struct QueryBlock {
  template <class Arguments>
  __forceinline__ explicit QueryBlock(const Arguments& a) {
    const unsigned tiles = (a.queries + Queries - 1) / Queries;
    first = blockIdx.x % tiles * Queries;
    head = blockIdx.x / tiles % a.heads;
    batch = blockIdx.x / tiles / a.heads;
  }

  /// One past the last key that any of them sees.
  template <class Arguments>
  __forceinline__ int end_of_keys(const Arguments& a, bool is_causal) const {
    return is_causal ? min(a.keys, first + Queries + a.keys - a.queries) : a.keys;
  }

  /// Makes `a` the block's own packed sequence, as a batch of 1. It reads the arena.
  template <class Arguments>
  __forceinline__ void enter_span(Arguments& a) {
    const long long* span = a.spans + 3 * batch;
    start = span[0];
    a.queries = a.keys = span[1];
    a.q.data += start * a.q.row;
    a.k.data += start * a.k.row;
    a.v.data += start * a.v.row;
    a.bias.data += batch * a.bias.batch + span[2] * (a.bias.row + a.bias.column);
    batch = 0;
  }

  int first, head, batch;
  int start = 0;  ///< The row at which its sequence begins.
};

/// Runs a block of either kernel, unless its queries are all padding. The tail is null, or as in codegen/ends.h.
template <class Kernel, class Tail, class... Others>
__forceinline__ void attend(typename Kernel::Arguments arguments, Tail tail, Others... others) {
  QueryBlock<Kernel::kQueries> block(arguments);
  if constexpr (Kernel::kIsPacked) {
    follow_previous_kernel();
    block.enter_span(arguments);
    if (block.first >= arguments.queries) return;
  }
  Kernel(arguments, block, others...).run(tail);
}

template <class T, class Bias, AttentionOptions Options>
class RunningSoftmax {
  using Arguments = AttentionArguments<T, Bias>;
  static constexpr float kLog2e = 1.4426950408889634F;

 public:
  using Scores = float[Options.keys / 2];
  using Sums = float[(Options.value_depth + 15) / 16 * 8];

  /// Whether the tile's scores need more than a positive factor. Most tiles of a padding mask are all zero.
  static __forceinline__ bool is_biased(const Arguments& a, const Bias* bias, int first_key) {
    if (!Options.has_bias || a.bias.row != 0 || !(a.scale > 0)) return Options.has_bias || !(a.scale > 0);
    bool any = false;
#pragma unroll
    for (int start = 0; start < Options.keys; start += 32) {
      any |= widen(bias[min(first_key + start + lane(), a.keys - 1) * a.bias.column]) != 0;
    }
    return any;
  }

  /// Turns a tile's scores into weights, and scales the earlier sums to match. `is_biased` may hold in any lane.
  __forceinline__ void weigh(Scores& scores, Sums& sums, const Arguments& a, const Bias* bias, bool is_biased,
                             int first_query, int first_key) {
    const auto for_each = [&](auto body) {
#pragma unroll
      for (int i = 0; i < Options.keys / 2; ++i) {
        body(scores[i], first_query + i / 2 % 2 * 8 + lane() / 4, first_key + i / 4 * 8 + lane() % 4 * 2 + i % 2);
      }
    };
    const int last_key = first_key + Options.keys - 1;
    const auto mask = [&] {
      if (last_key < a.keys && (!Options.is_causal || last_key <= first_query + a.keys - a.queries)) return;
      for_each([&](float& score, int query, int key) {
        if (key >= a.keys || (Options.is_causal && key > query + a.keys - a.queries)) score = minus_infinity();
      });
    };
    if (Options.has_bias && a.bias.row == 0 ? __any_sync(~0U, is_biased) : is_biased) {
      for_each([&](float& score, int query, int key) {
        score *= a.scale;
        if constexpr (Options.has_bias) {
          score += widen(bias[min(query, a.queries - 1) * a.bias.row + min(key, a.keys - 1) * a.bias.column]);
        }
      });
      mask();
      exponentiate<true>(scores, sums, 1);
    } else {
      mask();
      exponentiate<false>(scores, sums, a.scale);
    }
  }

  /// 16 keys' weights as the left operand of a product.
  static __forceinline__ void pack(unsigned (&packed)[4], const Scores& weights, int group) {
#pragma unroll
    for (int i = 0; i < 4; ++i) packed[i] = pack_pair<T>(weights[8 * group + 2 * i], weights[8 * group + 2 * i + 1]);
  }

  /// Writes the rows of the result, or gives them to the tail.
  template <class Block, class Tail>
  __forceinline__ void write(const Sums& sums, const Arguments& a, const Block& block, int first_query,
                             Tail tail) const {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float total = totals_[row];
      total += __shfl_xor_sync(~0U, total, 1);
      total += __shfl_xor_sync(~0U, total, 2);
      const bool is_zero = a.keys == 0 || (Options.zero_masked_rows && !(total > 0));
      const float factor = 1 / total;
      const auto pair_at = [&](int column) {
        const int i = column / 2 + row * 2;
        return is_zero ? 0 : pack_pair<T>(sums[i] * factor, sums[i + 1] * factor);
      };
      const int query = first_query + row * 8 + lane() / 4;
      const long long first = static_cast<long long>(block.batch) * a.queries + block.start;
      if constexpr (kSame<Tail, decltype(nullptr)>) {
        store_line(pair_at, a.result + ((first + query) * a.heads + block.head) * Options.value_depth,
                   query < a.queries);
      } else {
        finish_line(pair_at, tail, (first + min(query, a.queries - 1)) * a.heads + block.head, query < a.queries);
      }
    }
  }

 private:
  // Neighbouring lanes swap pairs first, so that a row's lanes fill 32 bytes.
  template <class Pairs>
  static __forceinline__ void store_line(Pairs pair_at, T* line, bool is_real) {
#pragma unroll
    for (int start = 0; start < Options.value_depth; start += 16) {
      const unsigned left = pair_at(start), right = pair_at(start + 8);
      const bool is_odd = lane() % 2 != 0;
      const unsigned other = __shfl_xor_sync(~0U, is_odd ? left : right, 1);
      const int column = start + lane() % 2 * 8 + lane() / 2 % 2 * 4;
      if (!is_real || column >= Options.value_depth) continue;
      *reinterpret_cast<uint2*>(line + column) = is_odd ? uint2{other, right} : uint2{left, other};
    }
  }

  // A row's four lanes transpose four pairs each, so that each has eight neighbours.
  template <class Pairs, class Tail>
  static __forceinline__ void finish_line(Pairs pair_at, Tail tail, long long line, bool is_real) {
#pragma unroll
    for (int start = 0; start < Options.value_depth; start += 32) {
      unsigned pairs[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) pairs[i] = start + 8 * i < Options.value_depth ? pair_at(start + 8 * i) : 0;
#pragma unroll
      for (int swap = 0; swap < 4; ++swap) {
        const int distance = 1 + swap / 2, low = swap % 2 * (3 - distance), high = low + distance;
        const bool is_high = (lane() & distance) != 0;
        const unsigned other = __shfl_xor_sync(~0U, is_high ? pairs[low] : pairs[high], distance);
        pairs[low] = is_high ? other : pairs[low];
        pairs[high] = is_high ? pairs[high] : other;
      }
      float elements[8];
#pragma unroll
      for (int i = 0; i < 8; ++i) elements[i] = widen(T{static_cast<unsigned short>(pairs[i / 2] >> i % 2 * 16)});
      const int column = start + lane() % 4 * 8;
      tail(line, min(column, Options.value_depth - 8), is_real && column < Options.value_depth)(elements);
    }
  }

  static __forceinline__ int lane() { return threadIdx.x % 32; }
  static __forceinline__ float minus_infinity() { return __uint_as_float(0xFF800000U); }

  // A mask may hold the lowest finite float, so biased scores lose their largest before anything scales them.
  template <bool IsBiased>
  __forceinline__ void exponentiate(Scores& scores, Sums& sums, float scale) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float largest = minus_infinity();
#pragma unroll
      for (int i = row * 2; i < Options.keys / 2; i += 4) largest = fmaxf(largest, fmaxf(scores[i], scores[i + 1]));
      largest = fmaxf(largest, __shfl_xor_sync(~0U, largest, 1));
      largest = fmaxf(largest, __shfl_xor_sync(~0U, largest, 2));
      const float before = largest_[row];
      largest = largest_[row] = fmaxf(before, largest * scale);
      if (largest == minus_infinity()) largest = 0;
      const float shrink = fast_exp2((before - largest) * kLog2e);
      const float shift = fminf(-largest * kLog2e, 3e38F);
      float total = 0;
#pragma unroll
      for (int i = 0; i < Options.keys / 2; ++i) {
        if (i / 2 % 2 != row) continue;
        scores[i] = fast_exp2(IsBiased ? (scores[i] - largest) * kLog2e : fmaf(scores[i], scale * kLog2e, shift));
        total += scores[i];
      }
      totals_[row] = totals_[row] * shrink + total;
#pragma unroll
      for (int i = row * 2; i < sizeof sums / sizeof(float); i += 4) sums[i] *= shrink, sums[i + 1] *= shrink;
    }
  }

  float largest_[2] = {minus_infinity(), minus_infinity()};
  float totals_[2]{};  // Of this lane's columns only.
};

}  // namespace ingot
