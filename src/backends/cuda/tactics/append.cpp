// Append as one kernel, whose threads write the tail, and first copy the head if it is not in place.
#include "backends/cuda/codegen/elementwise.h"
#include "backends/cuda/codegen/emitter.h"
#include "backends/cuda/tactics/family.h"
#include "base/error.h"

namespace ingot::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kLeastBlocks = 16;  // For the head.

class Append final : public Family {
 public:
  using Family::Family;

  std::string_view name() const override { return "append"; }

  std::vector<plan::Bid> bid(const plan::Region& region) override {
    return std::vector<plan::Bid>(region.has_anchor<ir::op::Append>() ? 1 : 0);
  }

  std::unique_ptr<plan::Tactic> make(const plan::Region& region, std::istream& /*recipe*/) override {
    const ir::Value head = region.anchor->inputs[0];
    const ir::Value tail = region.anchor->inputs[1];
    const int lanes = lanes_dividing(product(std::span(tail.shape()).subspan(1)), useful_lanes(region.graph));
    const Dim runs = floor_div(tail.size(), lanes);
    Code code;
    code.line("follow_previous_kernel();");
    code.line(fmt::format("copy_if_moved<{}>({}, p.y, {});", lanes, operand(region, 0), code.size(head.size())));
    Emitter emitter(code, region.graph, region.is_weight, lanes);
    const Index first = start_threads(code, runs, kThreads) * lanes;
    std::vector<std::string> elements(lanes);
    for (int lane = 0; lane < lanes; ++lane) {
      elements[lane] = emitter.element(tail, code.coordinates_of(first + lane, tail.shape()), kAlways);
    }
    emitter.store(first + Index(head.size()), elements, kAlways);
    const Dim blocks = max(ceil_div(runs, kThreads), kLeastBlocks);
    return compiled_tactic(make_program(region.graph, code, "scatter.cuh", blocks, kThreads), environment());
  }
};

}  // namespace

std::unique_ptr<Family> append_family(const Environment& environment) { return std::make_unique<Append>(environment); }

}  // namespace ingot::cuda
