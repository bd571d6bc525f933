// The launcher of `true_positions` in kernels/scan.cuh.
#include "backends/cuda/tactics/family.h"
#include "base/error.h"

namespace ingot::cuda {
namespace {

class Positions final : public Family {
 public:
  using Family::Family;

  std::string_view name() const override { return "positions"; }

  std::vector<plan::Bid> bid(const plan::Region& region) override {
    return std::vector<plan::Bid>(region.has_anchor<ir::op::TruePositions>() ? 1 : 0);
  }

  std::unique_ptr<plan::Tactic> make(const plan::Region& region, std::istream& /*recipe*/) override {
    constexpr int kThreads = 1024;
    Code code;
    code.line(fmt::format("true_positions<{}>({}, p.y, p.y1, {});", kThreads, operand(region, 0),
                          code.size(region.anchor->inputs[0].size())));
    return compiled_tactic(make_program(region.graph, code, "scan.cuh", 1, kThreads), environment());
  }
};

}  // namespace

std::unique_ptr<Family> positions_family(const Environment& environment) {
  return std::make_unique<Positions>(environment);
}

}  // namespace ingot::cuda
