// The launcher of kernels/suppress.cuh.
#include <limits>

#include "backends/cuda/tactics/family.h"
#include "base/error.h"

namespace ingot::cuda {
namespace {

constexpr int kCluster = 8;

class Suppress final : public Family {
 public:
  using Family::Family;

  std::string_view name() const override { return "suppress"; }

  std::vector<plan::Bid> bid(const plan::Region& region) override {
    return std::vector<plan::Bid>(region.has_anchor<ir::op::NonMaxSuppression>() ? 1 : 0);
  }

  std::unique_ptr<plan::Tactic> make(const plan::Region& region, std::istream& /*recipe*/) override {
    const Shape& scores = region.anchor->inputs[1].shape();
    const Dim groups = scores[0] * scores[1];
    const Dim& most = region.anchor->as<ir::op::NonMaxSuppression>()->most;
    const auto selections = [&](Code& code) {
      return fmt::format("{{static_cast<int*>(p.workspace), {}}}", code.sizes({groups, scores[1], scores[2], most}));
    };
    const Target& target = environment().target;
    const int blocks = target.has_clusters() && groups.most() <= target.processors / kCluster ? kCluster : 1;
    const bool has_least = region.anchor->inputs.size() > 4;
    Code select;
    select.line(fmt::format("const int count = select_boxes<{}, {}>({}, {}, {}, {}, {}, {});", blocks, has_least,
                            selections(select), operand(region, 0), operand(region, 1), operand(region, 2),
                            operand(region, 3), has_least ? operand(region, 4) : "nullptr"));
    if (groups == 1) select.line(fmt::format("give_selection({}, count, p.y, p.y1);", selections(select)));
    Code join;
    join.line(fmt::format("join_selections({}, p.y, p.y1);", selections(join)));
    std::vector<Program> programs{
        make_program(region.graph, select, "suppress.cuh", groups * blocks, 1024, {.cluster = blocks})};
    std::vector<Schedule::Pass> passes{{0}};
    if (groups != 1) {
      programs.push_back(make_program(region.graph, join, "suppress.cuh", max(groups, 1), 256));
      passes.push_back({1});
    }
    const auto schedule = [passes, boxes = scores[2], numbers = groups * (most + 1)](const Bindings& bindings) {
      if (const std::int64_t count = boxes.evaluate(bindings); count > std::numeric_limits<int>::max()) {
        fail(ErrorCode::unsupported, "{} boxes are too many for the GPU; use smaller shapes", count);
      }
      return Schedule{.passes = passes, .workspace_bytes = numbers.evaluate(bindings) * sizeof(int)};
    };
    return compiled_tactic(std::move(programs), schedule, environment());
  }
};

}  // namespace

std::unique_ptr<Family> suppress_family(const Environment& environment) {
  return std::make_unique<Suppress>(environment);
}

}  // namespace ingot::cuda
