// The plan: a portable graph made ready for one device.
//
// It is a list of stages. A stage runs on one back end with no stop, as one CUDA graph on a GPU. A new stage starts
// only where the back end changes, a size must be read back, or a nested node such as a Loop stands. Values that enter
// or leave a stage live in slots, which the runtime binds to the caller's memory or its own; all others live in the
// arena.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "ir/evaluator.h"
#include "plan/backend.h"

namespace ingot::plan {

/// A distinct region with the tactic that was chosen for it.
struct Kernel {
  std::shared_ptr<const Region> region;
  std::string recipe;
  std::unique_ptr<Tactic> tactic;

  /// The kind of tactic, for people: "cublaslt".
  std::string tactic_name() const { return recipe.substr(0, recipe.find(' ')); }
};

/// Where an operand or a result of a step is: a position in the list of that name.
struct BufferRef {
  enum class Kind { slot, weight, temporary };

  Kind kind = Kind::temporary;
  std::size_t index = 0;
};

struct Step {
  const Kernel* kernel = nullptr;
  std::vector<BufferRef> operands;
  std::vector<BufferRef> results;
  ir::Origins origins;  ///< In the portable graph's `sources`.
  std::string label;    ///< The origins, described.
};

/// A symbol that takes the value in a slot once its stage has run.
struct SizeRead {
  Symbol symbol;
  std::size_t slot = 0;
  std::string label;
  bool has_own_slot = false;  ///< A step writes it, and only the host reads it.
};

/// Consecutive steps that may run in any order that keeps each after those that it needs. All of them come after the
/// steps before the fork, and before those after it.
struct Fork {
  std::size_t first = 0;
  std::vector<std::uint64_t> needs;  ///< For each, a bit for each of the fork's steps that it depends on.

  std::size_t end() const { return first + needs.size(); }
};

struct Plan;

struct Stage {
  std::size_t backend = 0;
  std::vector<Step> steps;
  std::vector<Fork> forks;  ///< In order. Outside them, steps run one after another.
  std::vector<ir::Type> temporaries;
  std::vector<Memory> weights;  ///< Packed, on the back end's device.
  std::vector<std::size_t> input_slots;
  std::vector<std::size_t> output_slots;
  std::vector<std::string> symbols;  ///< All that its steps and checks depend on, but for its counts.
  Bindings counts;                   ///< Those that its kernels read on the device, with their largest values.
  std::vector<bool> has_count;       ///< For each output slot, whether its shape mentions one.
  std::vector<Check> checks;         ///< Those that can first be tested before this stage.
  std::vector<SizeRead> reads;

  /// A stage that has this has no steps. It holds one nested node, last, with the stage's slots as inputs and outputs.
  ir::Subgraph nested;
  std::vector<Plan> inner_plans;  ///< One for each of that node's subgraphs.
};

/// A node that the chosen back end declined.
struct Fallback {
  std::string node;
  std::string device;
  std::string reason;
};

struct Plan {
  /// The first is the one that was asked for. They outlive all that follows, and inner plans share them.
  std::vector<std::shared_ptr<Backend>> backends;
  std::vector<std::unique_ptr<Kernel>> kernels;
  std::vector<ir::Type> slots;
  std::vector<std::size_t> input_slots;
  /// Distinct, and each written by a stage.
  std::vector<std::size_t> output_slots;
  std::vector<Stage> stages;
  std::optional<std::size_t> workspace_limit;

  // These take in the inner plans.
  std::vector<Fallback> fallbacks;
  /// The store's entries from which the same plan is made again with no tuning or compiling.
  std::vector<std::string> stored_keys;
  std::size_t weight_bytes = 0;
  std::size_t answers_missed = 0;  ///< How many choices the store did not have.
};

using BidFilter = std::function<bool(const Region&, const Bid&)>;

struct PlanOptions {
  /// Opens the back ends that take what the first declines, in order, when they are needed. One may return null, and
  /// may be called again.
  std::vector<std::function<std::shared_ptr<Backend>()>> fallbacks;
  std::shared_ptr<Store> store;
  Log log{};
  /// For tests. If set, nothing is timed or stored, and a bid that it accepts beats all others.
  BidFilter force = {};
  /// Whether a node that the first back end declines is an error.
  bool forbids_fallback = false;
  /// The most scratch memory that a launch may take.
  std::optional<std::size_t> workspace_limit = {};
};

Plan make_plan(const ir::Graph& graph, std::shared_ptr<Backend> backend, const PlanOptions& options);

}  // namespace ingot::plan
