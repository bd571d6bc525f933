#include "runtime/recycler.h"

#include <atomic>
#include <utility>

#include "base/dtype.h"

namespace ingot::runtime {
namespace {

/// The C library uses smaller memory again by itself.
constexpr std::size_t kLeastBytes = std::size_t{1} << 20;
constexpr std::size_t kMostBytes = std::size_t{256} << 20;
/// A tensor that the caller keeps holds its whole block, which is at most this many times its size.
constexpr std::size_t kMostWaste = 4;

}  // namespace

struct Recycler::Block {
  Tensor memory;
  std::atomic<bool> is_lent = false;
};

Tensor Recycler::take(DType type, const Ints& shape) {
  const std::size_t bytes = element_count(shape) * size_of(type);
  if (type == DType::string || bytes < kLeastBytes || bytes > kMostBytes) return {type, shape};

  const auto is_free = [](const std::shared_ptr<Block>& block) { return block && !block->is_lent; };
  if (!is_free(blocks_[0])) std::swap(blocks_[0], blocks_[1]);
  std::shared_ptr<Block>& block = blocks_[0];
  if (!is_free(block) || block->memory.bytes() < bytes) {
    block = nullptr;
    block = std::make_shared<Block>(Tensor(type, shape));
  }
  if (block->memory.bytes() > kMostWaste * bytes) return {type, shape};
  block->is_lent = true;
  void* const data = block->memory.data();
  return {type, shape, data, {}, std::shared_ptr<void>(data, [block](void*) { block->is_lent = false; })};
}

}  // namespace ingot::runtime
