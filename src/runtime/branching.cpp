#include "runtime/branching.h"

#include <algorithm>
#include <cstring>
#include <limits>

#include "base/error.h"
#include "base/hash.h"
#include "plan/branches.h"
#include "runtime/footprint.h"
#include "runtime/instance.h"

namespace ingot::runtime {
namespace {

using plan::Fork;

constexpr std::size_t kMostTimedForks = 32;
// In a longer stage each kernel fills the device by itself.
constexpr double kLongestStageMicroseconds = 3000;
constexpr std::size_t kMostTrialBytes = std::size_t{1} << 30;
constexpr double kLeastGainMicroseconds = 0.5;
constexpr double kLeastGainShare = 0.003;

/// A stage on inputs of zeros, which are valid as indices.
class StageTrial {
 public:
  StageTrial(const plan::Plan& plan, const plan::Stage& stage)
      : plan_(plan),
        stage_(stage),
        queue_(plan.backends[stage.backend]->make_queue()),
        sizes_(sizes_of(plan, stage, &Symbol::usual)),
        slots_(plan.slots.size()) {}

  /// False if the usual sizes do not fit each other, or are too large for forks to matter.
  bool set_up() {
    const auto holds = [&](const Check& check) { return check.holds(sizes_); };
    if (!std::all_of(stage_.checks.begin(), stage_.checks.end(), holds)) return false;
    std::size_t bytes = Instance(plan_, stage_, sizes_, false).arena_bytes();
    for (const auto* slots : {&stage_.input_slots, &stage_.output_slots}) {
      for (const std::size_t slot : *slots) {
        const std::size_t size = plan::bytes_of(plan_.slots[slot], sizes_);
        bytes += size;
        if (bytes > kMostTrialBytes) return false;
        slots_[slot] = memory_.emplace_back(queue_->allocate(size)).get();
        if (slots == &stage_.input_slots) queue_->copy(slots_[slot], std::vector<char>(size).data(), size);
      }
    }
    return true;
  }

  /// With the forks that the stage has now. A graph with branches takes the host longer to launch, which is included.
  double microseconds() {
    constexpr int kRuns = 9;
    Instance instance(plan_, stage_, sizes_, false);
    const plan::Memory arena = queue_->allocate(instance.arena_bytes());
    instance.address(arena.get(), slots_);
    instance.run(*queue_);
    queue_->wait();
    double best = std::numeric_limits<double>::infinity();
    for (int run = 0; run < kRuns; ++run) best = std::min(best, queue_->time([&] { instance.run(*queue_); }, false));
    return best;
  }

 private:
  const plan::Plan& plan_;
  const plan::Stage& stage_;
  std::unique_ptr<plan::Queue> queue_;
  Bindings sizes_;
  std::vector<void*> slots_;
  std::vector<plan::Memory> memory_;
};

/// A '1' for each fork that pays. They are tried in turn, each with those before it that did.
std::string time_forks(const plan::Plan& plan, plan::Stage& stage, const std::vector<Fork>& forks) {
  std::string answer(forks.size(), '0');
  try {
    StageTrial trial(plan, stage);
    double best = trial.set_up() ? trial.microseconds() : kLongestStageMicroseconds;
    for (std::size_t index = 0; best < kLongestStageMicroseconds && index < std::min(forks.size(), kMostTimedForks);
         ++index) {
      stage.forks.push_back(forks[index]);
      if (const double time = trial.microseconds(); time < best * (1 - kLeastGainShare) - kLeastGainMicroseconds) {
        best = time;
        answer[index] = '1';
      } else {
        stage.forks.pop_back();
      }
    }
  } catch (const Error& error) {
    // Zeros may not suit the model, and the memory may be needed elsewhere. The steps then stay in a row.
    if (error.code() != ErrorCode::invalid_argument && error.code() != ErrorCode::out_of_memory) throw;
  }
  stage.forks.clear();
  return answer;
}

std::string key_of(const plan::Stage& stage, const std::vector<Fork>& forks, const plan::Device& device) {
  std::string text = "forks " + device.fingerprint;
  for (const plan::Step& step : stage.steps)
    text += fmt::format(" {} {}", step.kernel->region->key, step.kernel->recipe);
  for (const Fork& fork : forks) {
    text += fmt::format(" {}:", fork.first);
    for (const std::uint64_t needs : fork.needs) text += fmt::format(" {:x}", needs);
  }
  return digest(text);
}

}  // namespace

void choose_forks(plan::Plan& plan, const plan::PlanOptions& options) {
  for (plan::Stage& stage : plan.stages) {
    const plan::Device& device = plan.backends[stage.backend]->device();
    const std::vector<Fork> forks = device.runs_branches ? plan::find_forks(stage) : std::vector<Fork>{};
    if (options.force) stage.forks = forks;
    if (options.force || forks.empty()) continue;
    const std::string& key = plan.stored_keys.emplace_back(key_of(stage, forks, device));
    std::string answer = options.store->get(key).value_or("");
    if (answer.size() != forks.size()) {
      answer = time_forks(plan, stage, forks);
      options.store->put(key, answer);
    }
    for (std::size_t index = 0; index < forks.size(); ++index) {
      if (answer[index] == '1') stage.forks.push_back(forks[index]);
    }
    options.log.progress(fmt::format("{} of {} forks run side by side", stage.forks.size(), forks.size()));
  }
}

}  // namespace ingot::runtime
