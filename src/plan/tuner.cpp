#include "plan/tuner.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <mutex>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/hash.h"
#include "base/parallel.h"
#include "ir/text.h"
#include "ir/traits.h"
#include "plan/memory.h"
#include "plan/trial.h"

namespace ingot::plan {
namespace {

// It is there to catch a broken tactic. Which roundings are allowed is settled when bidding.
constexpr double kTolerance = 1e-2;

struct Entrant {
  std::size_t option = 0;
  Bid bid;
  std::unique_ptr<Tactic> tactic;
  std::size_t workspace = 0;  // Measured only where there is a limit.
};

/// One distinct question.
struct Contest {
  const Question* question = nullptr;
  std::string key;
  std::vector<Entrant> entrants;  // In order of preference, with the baselines last.
  Entrant winner;

  const Region& region(const Entrant& entrant) const { return *(*question)[entrant.option]; }
};

std::string kind_of(const Bid& bid) { return bid.recipe.substr(0, bid.recipe.find(' ')); }

double usual_bytes(ir::Value value) {
  return static_cast<double>(value.size().usual()) * static_cast<double>(size_of(value.element()));
}

double result_bytes(const Region& region) { return usual_bytes(region.graph.outputs()[0].value); }

double operand_bytes(const Region& region) {
  double bytes = 0;
  for (const ir::Value input : region.graph.inputs()) bytes += usual_bytes(input);
  return bytes;
}

/// An estimate for the launches that do what `option` leaves of the longest region.
double cost_of_rest(const Question& question, std::size_t option, const Device& device) {
  const Region& longest = *question.front();
  const std::size_t headless = longest.has_head ? 1 : 0;
  double launches = 0;
  double bytes = 0;
  if (longest.has_head && option > 0) {
    // The anchor's own product stands for the head's first launch.
    const auto& nodes = longest.graph.nodes();
    launches += static_cast<double>(
        std::count_if(nodes.begin(), nodes.end(), [](const ir::Node* node) { return ir::is_contraction(node->op); }));
    const double written = usual_bytes(longest.anchor->inputs[0]);
    // Where the head reads only a part of its operands, their size says little.
    const bool is_reduced = launches > 1;
    const double read = operand_bytes(longest) - operand_bytes(*question[headless]) + written;
    bytes += written + (is_reduced ? read : std::min(read, 2 * written));
  }
  if (option > headless) {
    launches += 1;
    bytes += result_bytes(longest) + result_bytes(*question[option]);
  }
  return launches * device.launch_microseconds + bytes / device.bytes_per_microsecond;
}

/// Of two decoded samples. A code may be its neighbour, since a tactic's own rounding decides what is near a tie.
double disagreement(const Region& region, const Tensor& actual, const Tensor& expected) {
  const ir::Value result = region.graph.outputs()[0].value;
  if (!result.node().is(ir::Fn::quantize)) return relative_l2(actual, expected);
  std::vector<double> forgiven(actual.size());
  for (std::int64_t i = 0; i < actual.size(); ++i) {
    const double given = float_at(actual, i);
    const double wanted = float_at(expected, i);
    const double step = result.element() == DType::float8_e4m3fn ? std::max(std::abs(wanted) / 8, 0x1p-9) : 1;
    forgiven[i] = std::abs(given - wanted) <= step ? wanted : given;
  }
  return relative_l2(tensor_of_floats(DType::float32, actual.shape(), forgiven), converted(expected, DType::float32));
}

/// At the usual sizes, and at the largest where they are bounded.
std::size_t most_workspace(const Region& region, const Tactic& tactic) {
  Bindings largest;
  for (const Symbol& symbol : ir::symbols_of(region.graph)) {
    largest[symbol.name] = symbol.most == kUnbounded ? symbol.usual : symbol.most;
  }
  std::size_t most = 0;
  for (const Bindings& sizes : {region.usual_bindings(), largest}) {
    if (bytes_of(region.graph.outputs()[0].value.type(), sizes) == 0) continue;
    most = std::max(most, tactic.bind(sizes)->workspace_bytes());
  }
  return most;
}

class Tuner {
 public:
  Tuner(Backend& backend, const PlanOptions& options)
      : backend_(backend),
        options_(options),
        is_timed_(backend.device().is_tuned && !options.force),
        is_stored_(is_timed_ || (!backend.device().target.empty() && !options.force)) {}

  /// Returns how many answers had to be found anew.
  std::size_t decide(std::vector<Contest>& contests) {
    if (is_stored_) parallel_for(contests.size(), [&](std::size_t index) { recall(contests[index]); });
    std::vector<Contest*> open;
    for (Contest& contest : contests) {
      if (!contest.winner.tactic) open.push_back(&contest);
    }
    parallel_for(open.size(), [&](std::size_t index) { gather_bids(*open[index]); });
    if (is_timed_) time_all(open);
    parallel_for(open.size(), [&](std::size_t index) { settle(*open[index]); });
    return is_stored_ ? open.size() : 0;
  }

  bool stores_answers() const { return is_stored_; }

 private:
  // Only a device that is there can say what a tactic needs.
  void make(const Contest& contest, Entrant& entrant) const {
    entrant.tactic = backend_.make(contest.region(entrant), entrant.bid.recipe);
    if (!entrant.tactic || !options_.workspace_limit || !backend_.device().is_present) return;
    entrant.workspace = most_workspace(contest.region(entrant), *entrant.tactic);
    if (entrant.workspace > *options_.workspace_limit) entrant.tactic = nullptr;
  }

  // An answer is stored as the option's number, a space and the recipe.
  void recall(Contest& contest) const {
    const std::optional<std::string> stored = options_.store->get(contest.key);
    if (!stored) return;
    Entrant entrant{.option = std::strtoull(stored->c_str(), nullptr, 10)};
    if (entrant.option >= contest.question->size()) return;
    entrant.bid.recipe = stored->substr(stored->find(' ') + 1);
    make(contest, entrant);
    contest.winner = std::move(entrant);
  }

  // Each kind of tactic enters with the longest plain region that it bids on, and with any others.
  void gather_bids(Contest& contest) const {
    std::map<std::string, std::size_t> option_of_kind;
    bool has_seen_plain = false;
    for (std::size_t option = 0; option < contest.question->size(); ++option) {
      const Region& region = *(*contest.question)[option];
      if (!has_seen_plain) option_of_kind.clear();
      const bool is_first_plain = region.is_plain() && !std::exchange(has_seen_plain, true);
      std::vector<Bid> bids = backend_.bid(region);
      std::stable_sort(bids.begin(), bids.end(), [](const Bid& a, const Bid& b) { return a.rank < b.rank; });
      const std::size_t before = contest.entrants.size();
      for (const Bid& bid : bids) {
        if (!bid.is_baseline && option_of_kind.try_emplace(kind_of(bid), option).first->second == option) {
          contest.entrants.push_back({option, bid});
        }
      }
      if (!is_first_plain && contest.entrants.size() == before) continue;
      for (const Bid& bid : bids) {
        if (bid.is_baseline) contest.entrants.push_back({option, bid});
      }
    }
    std::stable_partition(contest.entrants.begin(), contest.entrants.end(),
                          [](const Entrant& entrant) { return !entrant.bid.is_baseline; });
    if (!options_.force) return;
    // The filter is shown every bid, from one thread at a time.
    const std::lock_guard lock(force_mutex_);
    std::stable_partition(contest.entrants.begin(), contest.entrants.end(),
                          [&](const Entrant& entrant) { return options_.force(contest.region(entrant), entrant.bid); });
  }

  void time_all(const std::vector<Contest*>& open) const {
    std::vector<Contest*> timed;
    std::vector<std::pair<const Contest*, Entrant*>> entrants;
    for (Contest* contest : open) {
      if (contest->entrants.size() < 2 || result_bytes(*contest->question->front()) == 0) continue;
      timed.push_back(contest);
      for (Entrant& entrant : contest->entrants) entrants.emplace_back(contest, &entrant);
    }
    if (timed.empty()) return;
    options_.log.progress(fmt::format("compiling {} tactics for {} regions", entrants.size(), timed.size()));
    parallel_for(entrants.size(), [&](std::size_t index) {
      const auto [contest, entrant] = entrants[index];
      make(*contest, *entrant);
    });
    Trials trials(backend_);
    for (std::size_t index = 0; index < timed.size(); ++index) {
      try {
        race(*timed[index], trials, fmt::format("tuned {} of {}", index + 1, timed.size()));
      } catch (const Error& error) {
        if (error.code() != ErrorCode::out_of_memory) throw;
        options_.log.notice("there is too little memory to time some tactics, so they are chosen by rank");
      }
    }
  }

  // Drops the entrants of `option` that do not run, or that disagree with its baseline (or, without one, its first).
  void check(Contest& contest, std::size_t option, Trials& trials) const {
    std::vector<Entrant*> entrants;
    for (Entrant& entrant : contest.entrants) {
      if (entrant.option != option || !entrant.tactic) continue;
      entrants.insert(entrant.bid.is_baseline ? entrants.begin() : entrants.end(), &entrant);
    }
    std::optional<Tensor> expected;
    for (Entrant* entrant : entrants) {
      try {
        const Tensor actual = trials.sample(*entrant->tactic);
        if (!expected) expected = actual;
        if (disagreement(contest.region(*entrant), actual, *expected) <= kTolerance) continue;
        options_.log.warning(fmt::format("the tactic \"{}\" gave a wrong result for {}, and is not used",
                                         entrant->bid.recipe, describe(contest.region(*entrant))));
      } catch (const Error& error) {
        if (error.code() != ErrorCode::unsupported) throw;
      }
      entrant->tactic = nullptr;
      entrant->bid.recipe.clear();
    }
  }

  void race(Contest& contest, Trials& trials, const std::string& progress) const {
    std::set<std::size_t> options;
    for (const Entrant& entrant : contest.entrants) {
      if (!entrant.bid.is_baseline) options.insert(entrant.option);
    }
    Entrant* best = nullptr;
    double best_cost = std::numeric_limits<double>::infinity();
    for (const std::size_t option : options) {
      trials.set_up(*(*contest.question)[option]);
      check(contest, option, trials);
      for (Entrant& entrant : contest.entrants) {
        if (entrant.option != option || !entrant.tactic || entrant.bid.is_baseline) continue;
        const double cost = trials.time(*entrant.tactic) + cost_of_rest(*contest.question, option, backend_.device());
        if (cost < best_cost) {
          best = &entrant;
          best_cost = cost;
        }
      }
    }
    if (best == nullptr) return;
    options_.log.progress(fmt::format("{}: {} by {}, {:.1f} us", progress, describe(contest.region(*best)),
                                      kind_of(best->bid), best_cost));
    contest.winner = std::move(*best);
  }

  void settle(Contest& contest) const {
    std::set<std::size_t> refused;
    for (Entrant& entrant : contest.entrants) {
      if (contest.winner.tactic) break;
      if (entrant.bid.recipe.empty()) continue;
      if (!entrant.tactic) make(contest, entrant);
      if (!entrant.tactic && entrant.workspace > 0) refused.insert(entrant.workspace);
      contest.winner = std::move(entrant);
    }
    contest.entrants.clear();
    if (!contest.winner.tactic && !refused.empty()) {
      fail(ErrorCode::invalid_argument, "{} needs {} bytes of scratch memory on {}; raise --workspace",
           describe(*contest.question->back()), *refused.begin(), backend_.device().name);
    }
    if (!contest.winner.tactic) {
      fail(ErrorCode::internal, "internal error: {} has no tactic for\n{}", backend_.device().name,
           ir::to_text(contest.question->back()->graph));
    }
    if (is_stored_) {
      options_.store->put(contest.key, fmt::format("{} {}", contest.winner.option, contest.winner.bid.recipe));
    }
  }

  static std::string describe(const Region& region) {
    const ir::Value result = region.graph.outputs()[0].value;
    return fmt::format("{} {}", region.anchor != nullptr ? ir::name_of(region.anchor->op) : "group",
                       ir::to_string(result.type()));
  }

  Backend& backend_;
  const PlanOptions& options_;
  bool is_timed_;
  bool is_stored_;
  mutable std::mutex force_mutex_;
};

}  // namespace

std::vector<Answer> choose_tactics(const std::vector<Question>& questions, Backend& backend, const PlanOptions& options,
                                   Plan& plan) {
  std::vector<Contest> contests;
  std::map<std::string, std::size_t> contest_with_key;
  std::vector<std::size_t> contest_of;
  std::string setting = backend.device().fingerprint;
  if (options.workspace_limit) setting += fmt::format(" within {}", *options.workspace_limit);
  for (const Question& question : questions) {
    const std::string key = digest(fmt::format("answer {} {}", setting, question.front()->key));
    const auto [entry, is_new] = contest_with_key.try_emplace(key, contests.size());
    if (is_new) contests.push_back({.question = &question, .key = key});
    contest_of.push_back(entry->second);
  }

  Tuner tuner(backend, options);
  plan.answers_missed += tuner.decide(contests);

  std::vector<Answer> distinct;
  for (Contest& contest : contests) {
    Entrant& winner = contest.winner;
    if (tuner.stores_answers()) plan.stored_keys.push_back(contest.key);
    for (std::string& key : winner.tactic->stored_keys()) plan.stored_keys.push_back(std::move(key));
    plan.kernels.push_back(std::make_unique<Kernel>(
        Kernel{(*contest.question)[winner.option], winner.bid.recipe, std::move(winner.tactic)}));
    distinct.push_back({winner.option, plan.kernels.back().get()});
  }
  std::vector<Answer> answers;
  answers.reserve(questions.size());
  for (const std::size_t contest : contest_of) answers.push_back(distinct[contest]);
  return answers;
}

}  // namespace ingot::plan
