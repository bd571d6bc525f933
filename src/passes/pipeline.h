#pragma once

#include <cstdint>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/log.h"
#include "ir/evaluator.h"
#include "ir/runner.h"

namespace ingot::passes {

enum class Precision : std::uint8_t { fp32, tf32, fp16, bf16, int8, fp8 };

/// Throws `invalid_argument`, listing the choices.
Precision parse_precision(std::string_view name);
std::string_view name_of(Precision precision);

struct Optimised {
  ir::Graph graph;
  /// Sentences for `inspect`: patterns that nearly matched and why they did not, values kept in float32 and why.
  std::vector<std::string> remarks;
};

/// What decides, with the graph's structure and constants, which values stay in float32.
struct Guidance {
  std::set<std::string> kept_nodes = {};     ///< By their names in `Graph::sources`.
  std::span<const ir::Sample> samples = {};  ///< With none, ranges are probed on seeded inputs.
  ir::Runner runner = {};                    ///< With none, nothing is probed.
  bool can_seed = true;                      ///< Whether any numbers are valid as inputs.
};

/// Simplifies, recognises composites and lowers the precision. The result is portable: it names no device.
Optimised optimise(const ir::Graph& graph, Precision precision, const ir::Evaluator& evaluator, const Log& log,
                   const Guidance& guidance = {});

/// Rewrites an optimised graph to compute only on the tokens that its padding mask keeps. Where values leave the part
/// that treats tokens one by one, they are zero at padding. Throws `unsupported`, saying why, if that cannot be done.
ir::Graph skip_padding(const ir::Graph& graph, const ir::Evaluator& evaluator);

}  // namespace ingot::passes
