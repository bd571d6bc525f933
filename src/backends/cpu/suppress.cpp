#include <algorithm>
#include <array>
#include <cmath>

#include "backends/cpu/tactics.h"
#include "backends/cpu/threads.h"
#include "backends/cpu/view.h"

namespace ingot::cpu {
namespace {

enum Operands : std::uint8_t { kBoxes, kScores, kThreshold, kLimit, kLeastScore };

struct Candidate {
  float score;
  std::int64_t box;

  /// Whether it comes later.
  bool operator<(const Candidate& other) const {
    if (std::isnan(score) != std::isnan(other.score)) return std::isnan(other.score);
    return score < other.score || (!(score > other.score) && box > other.box);
  }
};

constexpr std::int64_t kLanes = 8;

/// Some boxes that were kept, side by side.
struct Block {
  std::array<std::array<float, kLanes>, 4> corners;

  /// False only if none overlaps `box` by more than `bound`. It has no branch, and so is vectorised.
  bool may_overlap(const float* box, float bound) const {
    const std::array own{box[0], box[1], box[2], box[3]};
    const float area = (own[2] - own[0]) * (own[3] - own[1]);
    int count = 0;
#pragma omp simd reduction(+ : count)
    for (std::int64_t lane = 0; lane < kLanes; ++lane) {
      const auto extent = [&](int axis) {
        const float low = corners[axis][lane];
        const float high = corners[axis + 2][lane];
        const float signed_extent = (high < own[axis + 2] ? high : own[axis + 2]) - (low > own[axis] ? low : own[axis]);
        return (signed_extent + std::abs(signed_extent)) / 2;
      };
      const float shared = extent(0) * extent(1);
      const float other = (corners[2][lane] - corners[0][lane]) * (corners[3][lane] - corners[1][lane]);
      count += shared / (other + area - shared) <= bound ? 0 : 1;
    }
    return count != 0;
  }

  bool overlaps(const float* box, float threshold, std::int64_t lanes) const {
    constexpr float kRoomForRounding = 0.999F;
    if (lanes == kLanes && !may_overlap(box, threshold * kRoomForRounding)) return false;
    for (std::int64_t lane = 0; lane < lanes; ++lane) {
      const std::array better{corners[0][lane], corners[1][lane], corners[2][lane], corners[3][lane]};
      if (scalar::overlap(better.data(), box) > threshold) return true;
    }
    return false;
  }
};

bool is_hidden(const float* box, const Block* blocks, std::int64_t count, float threshold) {
  for (std::int64_t first = 0; first < count; first += kLanes) {
    if (blocks[first / kLanes].overlaps(box, threshold, std::min(count - first, kLanes))) return true;
  }
  return false;
}

class SuppressLaunch final : public CpuLaunch {
 public:
  SuppressLaunch(const plan::Region& region, const Machine& machine, const Bindings& bindings)
      : threads_(machine.threads),
        shape_(evaluate(region.anchor->inputs[kScores].shape(), bindings)),
        most_(region.anchor->as<ir::op::NonMaxSuppression>()->most.evaluate(bindings)),
        candidates_(reserve<Candidate>(shape_[2], threads_)),
        blocks_(reserve<Block>(divide_up(most_, kLanes), threads_)),
        counts_(reserve<std::int64_t>(shape_[0] * shape_[1])) {
    for (const ir::Value input : region.anchor->inputs) operands_.push_back(view_of(region, input, bindings).address);
  }

  void run(const plan::Buffers& buffers) const override {
    const std::int64_t groups = shape_[0] * shape_[1];
    auto* const counts = counts_.in<std::int64_t>(buffers);
    auto* const places = static_cast<std::int64_t*>(buffers.results[1]);
    for_each_task(threads_, groups, [&](std::int64_t group, int thread) {
      counts[group] = select(buffers, group, thread, places + group * most_);
    });
    std::int64_t total = 0;
    for (std::int64_t group = 0; group < groups; ++group) {
      for (std::int64_t i = 0; i < counts[group]; ++i) places[total++] = group * shape_[2] + places[group * most_ + i];
    }
    std::fill(places + total, places + groups * most_, 0);
    *static_cast<std::int64_t*>(buffers.results[0]) = total;
  }

 private:
  // A heap, since the limit is mostly reached long before the candidates run out.
  std::int64_t select(const plan::Buffers& buffers, std::int64_t group, int thread, std::int64_t* kept) const {
    auto* const heap = candidates_.in<Candidate>(buffers, thread);
    auto* const blocks = blocks_.in<Block>(buffers, thread);
    const float* const scores = operands_[kScores].in<float>(buffers) + group * shape_[2];
    const float* const boxes = operands_[kBoxes].in<float>(buffers) + group / shape_[1] * shape_[2] * 4;
    const float threshold = *operands_[kThreshold].in<float>(buffers);
    const std::int64_t limit = std::min(*operands_[kLimit].in<std::int64_t>(buffers), most_);
    const bool takes_all = operands_.size() == kLeastScore;
    const float least = takes_all ? 0 : *operands_[kLeastScore].in<float>(buffers);
    Candidate* end = heap;
    for (std::int64_t box = 0; box < shape_[2]; ++box) {
      if (takes_all || scores[box] > least) *end++ = {scores[box], box};
    }
    std::make_heap(heap, end);
    std::int64_t count = 0;
    for (; count < limit && end != heap; std::pop_heap(heap, end--)) {
      const float* const box = boxes + 4 * heap->box;
      if (is_hidden(box, blocks, count, threshold)) continue;
      for (std::size_t corner = 0; corner < 4; ++corner)
        blocks[count / kLanes].corners[corner][count % kLanes] = box[corner];
      kept[count++] = heap->box;
    }
    return count;
  }

  int threads_;
  Ints shape_;
  std::int64_t most_;
  Scratch candidates_;
  Scratch blocks_;
  Scratch counts_;
  std::vector<Address> operands_;
};

}  // namespace

TacticPointer make_suppress(const plan::Region& region, const Machine& machine) {
  return std::make_unique<PlainTactic<SuppressLaunch>>(region, machine);
}

}  // namespace ingot::cpu
