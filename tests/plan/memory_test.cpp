#include "plan/memory.h"

#include <gtest/gtest.h>

#include <random>
#include <set>

#include "plan/branches.h"

namespace ingot::plan {
namespace {

BufferRef temporary(std::size_t index) { return {BufferRef::Kind::temporary, index}; }

TEST(Arena, AChainNeedsRoomForTwoLinks) {
  const Dim length(Symbol{.name = "length"});
  Stage stage;
  for (std::size_t index = 0; index < 10; ++index) {
    stage.temporaries.push_back({DType::float32, {length}});
    stage.steps.push_back({.results = {temporary(index)}});
    if (index > 0) stage.steps.back().operands = {temporary(index - 1)};
  }
  EXPECT_EQ(lay_out_arena(stage, {{"length", 1024}}, std::vector<std::size_t>(10)).bytes, 2U * 4096);
}

TEST(Arena, BuffersThatLiveTogetherNeverOverlap) {
  struct Life {
    std::size_t offset, bytes, first, last;
  };
  constexpr std::size_t kSteps = 60;
  for (unsigned seed = 0; seed < 50; ++seed) {
    std::mt19937 random(seed);
    Stage stage;
    std::vector<std::size_t> workspaces;
    std::vector<Life> lives;
    for (std::size_t step = 0; step < kSteps; ++step) {
      const std::size_t bytes = random() % 4 == 0 ? 0 : random() % 5000;
      stage.temporaries.push_back({DType::uint8, {static_cast<std::int64_t>(bytes)}});
      stage.steps.push_back({.results = {temporary(step)}});
      lives.push_back({0, bytes, step, step});
      workspaces.push_back(random() % 3 == 0 ? random() % 3000 : 0);
      for (int operand = 0; operand < 2 && step > 0; ++operand) {
        const std::size_t read = step - 1 - random() % std::min<std::size_t>(step, 8);
        stage.steps.back().operands.push_back(temporary(read));
        lives[read].last = step;
      }
    }
    const ArenaLayout layout = lay_out_arena(stage, {}, workspaces);
    for (std::size_t step = 0; step < kSteps; ++step) {
      lives[step].offset = layout.temporaries[step];
      lives.push_back({layout.workspaces[step], workspaces[step], step, step});
    }
    std::erase_if(lives, [](const Life& life) { return life.bytes == 0; });
    for (const Life& a : lives) {
      ASSERT_EQ(a.offset % 256, 0U);
      ASSERT_LE(a.offset + a.bytes, layout.bytes);
      for (const Life& b : lives) {
        const bool meet = &a != &b && a.first <= b.last && b.first <= a.last;
        ASSERT_FALSE(meet && a.offset < b.offset + b.bytes && b.offset < a.offset + a.bytes) << "seed " << seed;
      }
    }
  }
}

/// Each step writes the temporary of its own number, and reads those listed.
Stage stage_reading(const std::vector<std::vector<std::size_t>>& reads) {
  Stage stage;
  for (const std::vector<std::size_t>& operands : reads) {
    Step& step = stage.steps.emplace_back(Step{.results = {temporary(stage.temporaries.size())}});
    stage.temporaries.push_back({DType::uint8, {256}});
    for (const std::size_t operand : operands) step.operands.push_back(temporary(operand));
  }
  return stage;
}

TEST(Forks, AreTheRunsBetweenJoins) {
  const std::vector<Fork> forks = find_forks(stage_reading({{}, {0}, {1}, {2}, {1}, {3, 4}, {5, 0}}));
  ASSERT_EQ(forks.size(), 1);
  EXPECT_EQ(forks[0].first, 2);
  using Lists = std::vector<std::vector<std::size_t>>;
  EXPECT_EQ(direct_predecessors(forks, std::vector<std::size_t>{0, 1, 2, 3, 4, 5, 6}),
            (Lists{{}, {0}, {1}, {2}, {1}, {3, 4}, {5}}));
  EXPECT_EQ(direct_predecessors(forks, std::vector<std::size_t>{0, 3, 4, 6}), (Lists{{}, {0}, {0}, {1, 2}}));
}

TEST(Forks, StepsThatShareMemoryAreOrdered) {
  constexpr std::size_t kSteps = 150;
  for (unsigned seed = 0; seed < 20; ++seed) {
    std::mt19937 random(seed);
    std::vector<std::vector<std::size_t>> reads(kSteps);
    std::vector<std::size_t> called;
    for (std::size_t step = 0; step < kSteps; ++step) {
      for (std::size_t count = random() % 4; step > 0 && count-- > 0;) {
        reads[step].push_back(step - 1 - random() % std::min<std::size_t>(step, 1 + seed % 5));
      }
      if (step > 0 && random() % 4 != 0) reads[step].push_back(step - 1);
      if (random() % 10 != 0) called.push_back(step);
    }
    const Stage stage = stage_reading(reads);
    const std::vector<Fork> forks = find_forks(stage);
    ASSERT_FALSE(forks.empty());
    const ArenaLayout layout = lay_out_arena(stage, {}, std::vector<std::size_t>(kSteps, 256), {.forks = forks});
    const auto follows = direct_predecessors(forks, called);
    const auto disturbs = [&](std::size_t writer, std::size_t other) {
      std::set<std::size_t> touched{layout.temporaries[other], layout.workspaces[other]};
      for (const std::size_t operand : reads[other]) touched.insert(layout.temporaries[operand]);
      return touched.contains(layout.temporaries[writer]) || touched.contains(layout.workspaces[writer]);
    };
    std::vector<std::set<std::size_t>> ancestors(called.size());
    for (std::size_t call = 0; call < called.size(); ++call) {
      for (const std::size_t before : follows[call]) {
        ancestors[call].insert(before);
        ancestors[call].insert(ancestors[before].begin(), ancestors[before].end());
      }
      for (std::size_t earlier = 0; earlier < call; ++earlier) {
        const bool meet = disturbs(called[call], called[earlier]) || disturbs(called[earlier], called[call]);
        ASSERT_TRUE(!meet || ancestors[call].contains(earlier)) << "seed " << seed;
      }
    }
  }
}

}  // namespace
}  // namespace ingot::plan
