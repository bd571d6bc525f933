#pragma once

#include <map>
#include <tuple>
#include <vector>

#include "plan/backend.h"

namespace ingot::plan {

/// Runs tactics on seeded operands at a region's usual sizes.
class Trials {
 public:
  explicit Trials(Backend& backend) : queue_(backend.make_queue()) {}

  /// Makes the operands for the calls that follow.
  void set_up(const Region& region);

  /// Runs once and returns stretches of the first result, from its start to its end.
  Tensor sample(const Tactic& tactic);

  /// The microseconds that one launch takes as it will really run: in a recording, after others, and with weights that
  /// are not in the cache yet.
  double time(const Tactic& tactic);

 private:
  struct Loaded;

  Tensor seeded(const ir::Type& type, bool is_weight, std::size_t operand);
  Memory upload(const Tensor& tensor);
  Loaded load(const Tactic& tactic, std::size_t repeats);

  std::unique_ptr<Queue> queue_;
  std::map<std::tuple<DType, bool, bool>, Tensor> noise_;
  const Region* region_ = nullptr;
  Bindings bindings_;
  std::vector<Tensor> weights_;
  std::vector<Memory> operands_;
  std::vector<Memory> results_;
};

}  // namespace ingot::plan
