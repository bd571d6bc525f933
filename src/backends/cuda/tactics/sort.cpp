// TopK, by kernels/sort.cuh or, with the recipe "best", by kernels/best.cuh.
#include <algorithm>
#include <bit>
#include <limits>

#include "backends/cuda/codegen/types.h"
#include "backends/cuda/tactics/family.h"
#include "base/error.h"

namespace ingot::cuda {
namespace {

constexpr int kThreads = 1024;
constexpr std::int64_t kChunk = std::int64_t{2} * kThreads;
constexpr std::size_t kEntryBytes = 16;
constexpr std::int64_t kMostBest = 16384;  // Each batch of them reads the whole line again.

enum Kernels : std::uint8_t { kWithinChunks, kAcrossChunks };

/// A pass's numbers are the padded length, the length of the runs being merged, and the stride.
Schedule schedule(std::int64_t lines, std::int64_t length) {
  const auto padded =
      static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(std::max<std::int64_t>(length, 2))));
  const std::int64_t chunks = (lines * padded + kChunk - 1) / kChunk;
  Schedule result{.passes = {{kWithinChunks, {padded, 2}, chunks}}};
  for (std::int64_t run = 2 * kChunk; run <= padded; run *= 2) {
    for (std::int64_t stride = run / 2; stride >= kChunk; stride /= 2) {
      result.passes.push_back({kAcrossChunks, {padded, run, stride}, chunks});
    }
    result.passes.push_back({kWithinChunks, {padded, run}, chunks});
    result.workspace_bytes = chunks * kChunk * kEntryBytes;
  }
  return result;
}

class Sort final : public Family {
 public:
  using Family::Family;

  std::string_view name() const override { return "sort"; }

  std::vector<plan::Bid> bid(const plan::Region& region) override {
    if (!region.has_anchor<ir::op::TopK>()) return {};
    const auto& top_k = *region.anchor->as<ir::op::TopK>();
    const ir::Value x = region.anchor->inputs[0];
    const Dim& length = x.dim(top_k.axis);
    if (size_of(x.element()) > 4 || length.most() > std::numeric_limits<int>::max() || top_k.count.most() > kMostBest)
      return {{}};
    // A sort works on a count's bound, which the tuner would take for its usual value.
    if (!region.counts().empty()) return {{.recipe = "best"}};
    return {{.rank = 1}, {.recipe = "best", .rank = length.usual() > kThreads ? 0 : 2}};
  }

  std::unique_ptr<plan::Tactic> make(const plan::Region& region, std::istream& recipe) override {
    const auto& top_k = *region.anchor->as<ir::op::TopK>();
    const Lines lines(region.anchor->inputs[0].shape(), top_k.axis);
    if (std::string form; recipe >> form) {
      Code code;
      code.line(fmt::format("take_best({}, p.y, p.y1, {}, {});", operand(region, 0),
                            code.sizes({lines.length, lines.inner, top_k.count}), top_k.largest));
      return compiled_tactic(make_program(region.graph, code, "best.cuh", lines.count, kThreads), environment());
    }
    Code within;
    within.line(
        fmt::format("sort_within_chunks<{}>({{{}, p.y, p.y1, static_cast<SortEntry*>(p.workspace), {}, p.pass[0], "
                    "{}}}, p.pass[1]);",
                    storage_type(region.anchor->results[0].element), operand(region, 0),
                    within.sizes({lines.count, lines.length, lines.inner, top_k.count}), top_k.largest));
    Code across;
    across.line("sort_across_chunks(static_cast<SortEntry*>(p.workspace), p.pass[0], p.pass[1], p.pass[2]);");
    return compiled_tactic(
        {make_program(region.graph, within, "sort.cuh", 0, kThreads),
         make_program(region.graph, across, "sort.cuh", 0, kThreads)},
        [lines](const Bindings& bindings) {
          return schedule(lines.count.evaluate(bindings), lines.length.evaluate(bindings));
        },
        environment());
  }
};

}  // namespace

std::unique_ptr<Family> sort_family(const Environment& environment) { return std::make_unique<Sort>(environment); }

}  // namespace ingot::cuda
