#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "backends/cpu/epilogue.h"
#include "backends/cpu/tactics.h"
#include "backends/cpu/view.h"

namespace ingot::cpu {

/// The Maps after an anchor whose kernel gives int32, done to a patch of those while it is in the first cache. Unlike
/// an Epilogue it changes types, so the patch is not in the result's memory.
class Tail {
 public:
  /// Empty unless the Maps are a chain of those that it knows.
  static std::optional<Tail> of(const plan::Region& region, const Machine& machine);

  /// The distance between rows of values that `finish` can take.
  static std::int64_t stride_for(std::int64_t channels) { return round_up(channels, kWidestVector); }

  /// The tail with its operands' addresses.
  class Bound {
   public:
    Bound(const Tail& tail, const plan::Buffers& buffers, std::int64_t channels);

    /// Asks the cache for what `finish` will touch.
    void prefetch(const Patch& patch) const;
    /// Writes the patch of the region's result, and spoils `values`, whose rows are `stride_for(patch.channels)` apart.
    void finish(const Patch& patch, std::int32_t* values) const;

   private:
    const Tail& tail_;
    std::byte* result_;
    std::int64_t channels_;
    std::array<TailStep, 32> steps_;

    friend Tail;
  };

 private:
  static constexpr std::int64_t kWidestVector = 16;

  struct Step {
    TailStep step;
    std::optional<Address> operand;
    std::optional<Address> second_operand;
    std::optional<double> number;  ///< The operand, if it is known and the same everywhere.
  };

  /// A function too long for a step, which goes through memory.
  struct Call {
    std::size_t position = 0;  ///< Of the step that it comes before.
    MapKernel kernel = nullptr;
  };

  Tail(const plan::Region& region, const Machine& machine) : region_(&region), machine_(&machine) {}

  bool add(const ir::Node& node, ir::Value x);
  bool add_cast(DType to);
  bool add_codes(ir::Value numbers);
  bool add_step(TailStep::Action action, ir::Value operand = {});
  bool join_with_last(const Step& next);

  const plan::Region* region_;
  const Machine* machine_;
  std::vector<Step> steps_;
  std::vector<Call> calls_;
  bool holds_float_ = false;
  std::int64_t result_bytes_ = 0;
};

}  // namespace ingot::cpu
