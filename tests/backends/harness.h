#pragma once

#include <memory>
#include <string>
#include <vector>

#include "backends/case.h"
#include "runtime/engine.h"

namespace ingot::testing {

struct Run {
  std::vector<Tensor> inputs;
  std::vector<Tensor> expected;
};

/// The model's inputs for each of its runs, with the interpreter's results.
std::vector<Run> runs_of(const Model& model);

/// Why there is no such GPU or compiler, or nothing. What opens stays open, since opening a GPU is slow.
std::string absence_of(const std::string& place);

/// `place` is a device, or an architecture such as "sm_86".
std::shared_ptr<const runtime::Engine> engine_for(const Case& test, const std::string& place,
                                                  const plan::BidFilter& force = {}, bool overlaps_launches = true);

/// Accepts the bids of a tactic that `for_each_tactic` has named.
plan::BidFilter forcing(const std::string& tactic);

/// Calls `visit` with an engine of the best-ranked tactics, and then with one for each other tactic that was bid.
/// `visit` is also told which was forced.
void for_each_tactic(const Case& test, const std::string& place,
                     const std::function<void(const runtime::Engine&, const std::string&)>& visit);

/// Enqueues the runs on one context, into poisoned buffers between guard bytes. Returns the first fault, or nothing.
std::string fault_in(const runtime::Engine& engine, const Model& model, const std::vector<Run>& runs);

/// How `actual` is outside the model's tolerance of `expected`, or nothing.
std::string difference(const Model& model, const Tensor& actual, const Tensor& expected);

}  // namespace ingot::testing
