#include "plan/branches.h"

#include <algorithm>
#include <map>
#include <utility>

namespace ingot::plan {
namespace {

constexpr std::size_t kMostSteps = 64;

std::uint64_t bit(std::size_t place) { return std::uint64_t{1} << place; }

/// Up to `kMostSteps` from `first`, as if they were one fork.
Fork window_at(const Stage& stage, std::size_t first) {
  Fork window{.first = first};
  std::map<std::pair<BufferRef::Kind, std::size_t>, std::size_t> writers;
  for (std::size_t place = 0; place < kMostSteps && first + place < stage.steps.size(); ++place) {
    const Step& step = stage.steps[first + place];
    std::uint64_t needs = 0;
    for (const BufferRef& operand : step.operands) {
      const auto writer = writers.find({operand.kind, operand.index});
      if (writer != writers.end()) needs |= bit(writer->second) | window.needs[writer->second];
    }
    window.needs.push_back(needs);
    for (const BufferRef& result : step.results) writers[{result.kind, result.index}] = place;
  }
  return window;
}

/// The first place after `start` from which every step needs all those between.
std::size_t next_join(const Fork& window, std::size_t start) {
  std::uint64_t between = bit(start);
  std::size_t place = start + 1;
  const auto needs_all = [&](std::uint64_t needs) { return (needs & between) == between; };
  for (; place < window.needs.size(); between |= bit(place++)) {
    if (std::all_of(window.needs.begin() + static_cast<std::ptrdiff_t>(place), window.needs.end(), needs_all)) break;
  }
  return place;
}

}  // namespace

std::vector<Fork> find_forks(const Stage& stage) {
  std::vector<Fork> forks;
  for (std::size_t first = 0; first < stage.steps.size();) {
    const Fork window = window_at(stage, first);
    for (std::size_t start = 0, end = 0; start < window.needs.size(); start = end) {
      end = next_join(window, start);
      // The last piece may go on past the window, so it starts the next.
      if (start > 0 && end == kMostSteps) break;
      if (end - start > 1) {
        Fork& fork = forks.emplace_back(Fork{.first = first});
        for (std::size_t place = start; place < end; ++place) fork.needs.push_back(window.needs[place] >> start);
      }
      first += end - start;
    }
  }
  return forks;
}

std::vector<std::vector<std::size_t>> direct_predecessors(std::span<const Fork> forks,
                                                          std::span<const std::size_t> steps) {
  std::vector<std::vector<std::size_t>> lists(steps.size());
  std::vector<std::size_t> ends;  // What all that follows must wait for.
  auto fork = forks.begin();
  for (std::size_t call = 0; call < steps.size();) {
    while (fork != forks.end() && fork->end() <= steps[call]) ++fork;
    if (fork == forks.end() || steps[call] < fork->first) {
      lists[call] = std::exchange(ends, {call});
      ++call;
      continue;
    }
    const std::size_t first = call;
    const auto needs_of = [&](std::size_t each) { return fork->needs[steps[each] - fork->first]; };
    const auto bit_of = [&](std::size_t each) { return bit(steps[each] - fork->first); };
    std::uint64_t needed = 0;
    for (; call < steps.size() && steps[call] < fork->end(); needed |= needs_of(call++)) {
      std::uint64_t left = needs_of(call);
      for (std::size_t earlier = call; earlier-- > first;) {
        if ((left & bit_of(earlier)) == 0) continue;
        lists[call].push_back(earlier);
        left &= ~needs_of(earlier);
      }
      if (lists[call].empty()) lists[call] = ends;
    }
    ends.clear();
    for (std::size_t each = first; each < call; ++each) {
      if ((needed & bit_of(each)) == 0) ends.push_back(each);
    }
  }
  return lists;
}

}  // namespace ingot::plan
