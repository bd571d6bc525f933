#include "plan/memory.h"

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>
#include <set>

#include "base/error.h"

namespace ingot::plan {
namespace {

constexpr std::size_t kAlignment = 256;
constexpr std::size_t kLeastRoom = 16384;
// No machine has this much, and sums of such sizes cannot overflow.
constexpr std::int64_t kMostElements = std::int64_t{1} << 44;

std::size_t aligned(std::size_t bytes) { return (bytes + kAlignment - 1) / kAlignment * kAlignment; }

/// Best fit, growing at the end when nothing fits.
class FreeList {
 public:
  std::size_t take(std::size_t bytes) {
    bytes = aligned(bytes);
    if (bytes == 0) return 0;
    if (const auto fit = by_size_.lower_bound({bytes, 0}); fit != by_size_.end()) {
      const auto [size, offset] = *fit;
      remove(offset);
      if (size > bytes) insert(offset + bytes, size - bytes);
      return offset;
    }
    const std::size_t offset = merge_backwards(end_);
    end_ = offset + bytes;
    return offset;
  }

  void give_back(std::size_t offset, std::size_t bytes) {
    std::size_t end = offset + aligned(bytes);
    if (end == offset) return;
    if (by_offset_.contains(end)) end += remove(end);
    offset = merge_backwards(offset);
    insert(offset, end - offset);
  }

  std::size_t end() const { return end_; }

 private:
  // Removes the gap that ends at `offset`, if there is one, and returns where it began.
  std::size_t merge_backwards(std::size_t offset) {
    auto gap = by_offset_.lower_bound(offset);
    if (gap == by_offset_.begin()) return offset;
    --gap;
    return gap->first + gap->second == offset ? offset - remove(gap->first) : offset;
  }

  void insert(std::size_t offset, std::size_t size) {
    by_offset_[offset] = size;
    by_size_.emplace(size, offset);
  }

  std::size_t remove(std::size_t offset) {
    const std::size_t size = by_offset_.extract(offset).mapped();
    by_size_.erase({size, offset});
    return size;
  }

  std::map<std::size_t, std::size_t> by_offset_;
  std::set<std::pair<std::size_t, std::size_t>> by_size_;
  std::size_t end_ = 0;
};

}  // namespace

std::size_t bytes_of(const ir::Type& type, const Bindings& bindings) {
  const Ints shape = evaluate(type.shape, bindings);
  const std::int64_t elements = element_count(shape);
  if (elements > kMostElements) fail(ErrorCode::out_of_memory, "a tensor of shape {} fits no memory", to_string(shape));
  return elements * size_of(type.element);
}

ArenaLayout lay_out_arena(const Stage& stage, const Bindings& bindings, const std::vector<std::size_t>& workspace_bytes,
                          const ArenaOptions& options) {
  std::vector<std::size_t> ends(stage.steps.size());  // For each step, the last that may run beside it.
  std::iota(ends.begin(), ends.end(), 0);
  for (const Fork& fork : options.forks) std::fill_n(ends.data() + fork.first, fork.needs.size(), fork.end() - 1);
  std::vector<std::size_t> last_step(stage.temporaries.size());
  for (std::size_t step = 0; step < stage.steps.size(); ++step) {
    for (const auto* buffers : {&stage.steps[step].results, &stage.steps[step].operands}) {
      for (const BufferRef& buffer : *buffers) {
        if (buffer.kind == BufferRef::Kind::temporary) last_step[buffer.index] = ends[step];
      }
    }
  }
  std::vector<std::vector<std::size_t>> dying(stage.steps.size());
  for (std::size_t index = 0; index < last_step.size(); ++index) dying[last_step[index]].push_back(index);

  ArenaLayout layout{.temporaries = std::vector<std::size_t>(stage.temporaries.size()),
                     .workspace_bytes = workspace_bytes};
  std::vector<std::size_t>& sizes = layout.temporary_bytes = layout.temporaries;
  FreeList free;
  for (std::size_t step = 0; step < stage.steps.size(); ++step) {
    for (const BufferRef& result : stage.steps[step].results) {
      if (result.kind != BufferRef::Kind::temporary) continue;
      const ir::Type& type = stage.temporaries[result.index];
      const std::size_t bytes = bytes_of(type, bindings);
      sizes[result.index] =
          options.leaves_room && !is_static(type.shape) ? std::bit_ceil(std::max(bytes, kLeastRoom)) : bytes;
      layout.temporaries[result.index] = free.take(sizes[result.index]);
    }
    layout.workspaces.push_back(free.take(workspace_bytes[step]));
    for (std::size_t user = step + 1; user-- > 0 && ends[user] == step;)
      free.give_back(layout.workspaces[user], workspace_bytes[user]);
    for (const std::size_t index : dying[step]) free.give_back(layout.temporaries[index], sizes[index]);
  }
  layout.bytes = free.end();
  return layout;
}

}  // namespace ingot::plan
