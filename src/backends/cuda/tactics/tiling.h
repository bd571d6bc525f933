// The ways in which kernels/gemm.cuh can divide a product among the GPU's processors, and which are worth timing.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

namespace ingot::cuda {

struct ProductSize {
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t channels = 0;  ///< The depth of one tap. A matrix has one tap.
  std::int64_t taps = 1;
  int processors = 0;
  bool has_head = false;    ///< Whether the threads compute the input, which then has one tap.
  bool is_grouped = false;  ///< Whether a tile must be as wide as `channels`, which are then its own.
  bool reads_bytes = false;
  bool stores_bytes = false;  ///< Whether a thread should hold 16 columns, for its stores to be as wide as they can.

  /// The elements along the depth in one stage of the ring.
  int depth() const { return channels <= 32 ? 32 : 64; }
  std::int64_t steps_per_tap() const { return (channels + depth() - 1) / depth(); }
  std::int64_t steps() const { return taps * steps_per_tap(); }
};

struct Tiling {
  int slabs = 1;            ///< Of 64 rows, for each group of four warps.
  int width = 64;           ///< A tile's columns.
  int groups = 1;           ///< 1 or 2.
  bool alternates = false;  ///< Whether two groups take tiles in turn, or the halves of one.
  int sharers = 1;          ///< Blocks of a cluster that take other rows, and each load a share of the weights for all.
  int splits = 1;           ///< Blocks of a cluster that each take a part of the depth.
  int resident = 1;         ///< Blocks that fit on a processor, the next kernel's too.

  bool operator==(const Tiling&) const = default;

  int rows() const { return 64 * slabs * (alternates ? 1 : groups); }
  /// Neighbouring columns that a thread holds.
  int lanes(const ProductSize& size) const;
  int threads() const { return groups == 1 ? 160 : 384; }
  std::int64_t blocks(const ProductSize& size) const;
  int stages(const ProductSize& size) const;
  /// How many steps a head computes at a time; 0 without one.
  int head_steps(const ProductSize& size) const;
  int shared_bytes(const ProductSize& size) const;
  /// Rough, and good only for ranking.
  double microseconds(const ProductSize& size) const;

  std::string text() const;
  static std::optional<Tiling> parse(std::istream& text, const ProductSize& size);
};

/// A varied few, the likeliest first. With `whole_runs` all have 8 lanes, and so can share their packed weights.
std::vector<Tiling> promising_tilings(const ProductSize& size, bool whole_runs);

}  // namespace ingot::cuda
