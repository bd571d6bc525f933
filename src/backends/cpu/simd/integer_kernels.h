// The inner loops over 8-bit codes and their int32 sums, compiled by Highway for each instruction set.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "backends/cpu/simd/kernels.h"

namespace ingot::cpu {

/// Rows of codes to the form that `Multiplier::multiply` reads.
struct CodeRows {
  const std::uint8_t* source = nullptr;
  std::int64_t source_stride = 0;
  bool is_signed = false;
  std::byte* target = nullptr;     ///< Its rows have room for whole vectors. For bytes it may be the source.
  std::int64_t target_stride = 0;  ///< In bytes.
  std::int64_t rows = 0;
  std::int64_t depth = 0;
};

/// sums = left * right. A panel is as many int32 as it is wide, from which the sums start, and then the codes:
/// [steps][width][Multiplier::step_depth]. The last panel is only as wide as the vectors that it needs.
struct IntegerProduct {
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t runs = 1;   ///< Of a row, `run_stride` apart.
  std::int64_t steps = 0;  ///< Of a run, each four bytes of the row.
  const std::byte* left = nullptr;
  const std::int64_t* offsets = nullptr;  ///< Of the rows.
  std::int64_t run_stride = 0;
  const std::byte* right = nullptr;
  std::int32_t* sums = nullptr;  ///< Written in whole vectors.
  std::int64_t sums_stride = 0;
  /// What to bring into the cache meanwhile. It moves on by `ahead_step` at each step of each tile.
  const std::byte* ahead = nullptr;
  std::int64_t ahead_step = 0;
};

/// One way to multiply codes exactly.
struct Multiplier {
  /// The products that are added to a sum at once: 4 of unsigned bytes, or 2 of int16. For bytes, 128 is added to a
  /// signed left operand.
  std::int64_t step_depth = 0;
  std::int64_t tile_rows = 0;
  std::int64_t panel_width = 0;
  void (*prepare)(const CodeRows& rows) = nullptr;
  /// Gives where `ahead` has got to.
  const std::byte* (*multiply)(const IntegerProduct& product) = nullptr;
};

/// x = action(x, operand), where x is an int32 or a float.
struct TailStep {
  enum class Action : std::uint8_t {
    add_whole,
    sub_whole,
    to_float,
    add,
    sub,
    mul,
    div,
    min,
    max,
    relu,
    add_unsigned_codes,  ///< Adds (code - zero) * scale, for a full operand.
    add_signed_codes,
    round_to_half,
    quantize_unsigned,  ///< The operand is the zero point, and the code stays a float.
    quantize_signed,
    to_byte,  ///< From such a code.
    // Each of these stands for two of the above.
    mul_add,            ///< By `data` and `more_data`, both per channel.
    round_as_unsigned,  ///< quantize_unsigned with the zero point `zero`, which is then taken off again.
    to_unsigned_byte,   ///< quantize_unsigned with no zero point, and to_byte.
  };
  enum class Operand : std::uint8_t { scalar, per_channel, full };

  Action action = Action::add;
  Operand kind = Operand::scalar;
  const void* data = nullptr;
  const void* more_data = nullptr;
  float zero = 0;
  float scale = 1;
};

/// Takes a patch of an anchor's result through steps, in registers.
struct TailPatch {
  std::span<const TailStep> steps;
  const void* values = nullptr;  ///< Of four bytes each, and readable in whole vectors.
  std::int64_t values_stride = 0;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t start = 0;  ///< Of the patch, in a full operand.
  std::int64_t channel = 0;
  std::int64_t channels = 0;
  void* target = nullptr;  ///< It may be `values`.
  std::int64_t target_stride = 0;
  bool to_bytes = false;  ///< Whether only the lowest byte of each value is stored.
};

/// As a WindowRun, over codes.
struct CodeRun {
  const std::uint8_t* input = nullptr;
  bool is_signed = false;
  std::int64_t input_step = 0;
  const Tap* taps = nullptr;
  std::int64_t tap_count = 0;
  const std::int32_t* weights = nullptr;  ///< Null for the maximum.
  std::int32_t* result = nullptr;         ///< Written in whole vectors.
  std::int64_t result_stride = 0;
  std::int64_t pixels = 0;
  std::int64_t channels = 0;
};

struct IntegerKernels {
  std::optional<Multiplier> vnni;
  Multiplier widening;
  void (*finish)(const TailPatch& patch) = nullptr;
  void (*slide)(const CodeRun& run) = nullptr;
};

/// For the same instruction set as `best_kernels`.
IntegerKernels best_integer_kernels();

}  // namespace ingot::cpu
