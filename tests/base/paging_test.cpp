#include "base/paging.h"

#include <sys/resource.h>
#include <unistd.h>

#include "base/support.h"

namespace ingot::testing {
namespace {

TEST(Paging, ReleasedPagesKeepTheirContentsWhereverTheyAre) {
  const Scratch scratch;
  write_file(scratch / "sparse", "");
  ASSERT_EQ(truncate((scratch / "sparse").c_str(), kHeavyModelBytes), 0);
  const Bytes heavy = map_file(scratch / "sparse");

  const Tensor in_memory = random_tensor(DType::float32, {1 << 19}, 1);
  const Tensor on_disk = moved_to_disk(in_memory);
  for (const Tensor& tensor : {in_memory, on_disk}) {
    release_pages(tensor.data(), tensor.bytes());
    EXPECT_EQ(relative_l2(tensor, random_tensor(DType::float32, {1 << 19}, 1)), 0);
  }
}

TEST(Paging, SpentPagesKeepTheirContentsAndWhatPrefersTheDiskMovesOnce) {
  const Tensor in_memory = random_tensor(DType::float32, {1 << 19}, 1);
  const Tensor on_disk = detached(in_memory, true);
  EXPECT_NE(on_disk.data(), in_memory.data());
  EXPECT_EQ(detached(on_disk, true).data(), on_disk.data());
  for (const Tensor& tensor : {in_memory, on_disk}) {
    release_spent_pages(tensor.data(), tensor.bytes());
    EXPECT_EQ(relative_l2(tensor, random_tensor(DType::float32, {1 << 19}, 1)), 0);
  }
}

TEST(Paging, WhatIsOverTheLimitOnFilesStaysInMemory) {
  const Tensor tensor = random_tensor(DType::float32, {1 << 19}, 1);
  rlimit before{};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &before), 0);
  const rlimit small{1 << 20, before.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &small), 0);
  const Tensor moved = moved_to_disk(tensor);
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &before), 0);
  EXPECT_EQ(moved.data(), tensor.data());
}

TEST(Paging, OnlyWhatIsInANamedFileIsCopiedToDetachIt) {
  const Scratch scratch;
  write_file(scratch / "named", "abcd");
  const Bytes file = map_file(scratch / "named");
  const Tensor named(DType::uint8, {4}, const_cast<std::byte*>(file.data.data()), {}, file.owner);
  const Tensor copy = detached(named);
  EXPECT_NE(copy.data(), named.data());
  EXPECT_EQ(std::string_view(copy.data<char>(), 4), "abcd");

  const Tensor nameless = moved_to_disk(random_tensor(DType::float32, {1 << 19}, 1));
  EXPECT_EQ(detached(nameless).data(), nameless.data());
}

}  // namespace
}  // namespace ingot::testing
