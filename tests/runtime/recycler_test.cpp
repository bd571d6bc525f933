#include "runtime/recycler.h"

#include <gtest/gtest.h>

#include <set>
#include <vector>

namespace ingot::testing {
namespace {

constexpr std::int64_t kMillion = 1 << 20;

TEST(Recycler, ALoopThatHoldsItsLastResultTakesTwoBlocks) {
  runtime::Recycler recycler;
  std::set<void*> places;
  std::vector<Tensor> others;  // They would take the place of memory that was freed.
  Tensor last;
  for (int run = 0; run < 8; ++run) {
    last = recycler.take(DType::float32, {kMillion - run});
    places.insert(last.data());
    others.emplace_back(DType::float32, Ints{kMillion});
  }
  EXPECT_EQ(places.size(), 2U);
}

TEST(Recycler, ResultsThatAreKeptStayTheCallers) {
  std::vector<Tensor> kept;
  {
    runtime::Recycler recycler;
    for (std::int32_t run = 0; run < 12; ++run) {
      const Tensor result = recycler.take(DType::int32, {kMillion * (1 + run % 3)});
      result.data<std::int32_t>()[0] = result.data<std::int32_t>()[result.size() - 1] = run;
      if (run % 2 == 0) kept.push_back(result.reshaped({1, result.size()}));
    }
  }
  for (std::int32_t i = 0; i < std::ssize(kept); ++i) {
    EXPECT_EQ(kept[i].data<std::int32_t>()[0], 2 * i);
    EXPECT_EQ(kept[i].data<std::int32_t>()[kept[i].size() - 1], 2 * i);
  }
}

TEST(Recycler, ASmallResultDoesNotHoldALargeBlock) {
  runtime::Recycler recycler;
  const void* large = recycler.take(DType::uint8, {16 * kMillion}).data();
  const Tensor small = recycler.take(DType::uint8, {2 * kMillion});
  EXPECT_NE(small.data(), large);
  EXPECT_EQ(recycler.take(DType::uint8, {8 * kMillion}).data(), large);
}

}  // namespace
}  // namespace ingot::testing
