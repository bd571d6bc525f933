#include "backends/cuda/codegen/rows.h"

#include <algorithm>

#include "backends/cuda/codegen/elementwise.h"
#include "backends/cuda/codegen/emitter.h"
#include "base/error.h"

namespace ingot::cuda {
namespace {

namespace op = ir::op;

constexpr int kLeastThreads = 128;
// Up to this many elements for each thread, a row is read once and stays in registers.
constexpr std::int64_t kMostHeldElements = 32;

bool has_axis(const ir::Axes& axes, std::size_t axis) {
  return std::find(axes.begin(), axes.end(), static_cast<std::int64_t>(axis)) != axes.end();
}

class RowWriter {
 public:
  RowWriter(const ir::Graph& graph, const std::vector<bool>& is_weight, const RowLayout& layout, Team team)
      : graph_(graph), layout_(layout), team_(team), emitter_(code_, graph, is_weight, layout.lanes) {}

  Program write() {
    // Small teams share a block, and those past the last row repeat it, so that every thread reaches each exchange.
    const int span = team_.size * team_.interleaved;
    const int threads = span > 32 ? span : kLeastThreads;
    const int teams_per_block = threads / team_.size;
    const std::string wanted =
        code_.let("index_t", fmt::format("index_t(blockIdx.x) * {} + threadIdx.x / {} * {} + threadIdx.x % {}",
                                         teams_per_block, span, team_.interleaved, team_.interleaved));
    const std::string teams = code_.text(Index(layout_.teams()));
    is_real_ = code_.let("bool", fmt::format("{} < {}", wanted, teams));
    first_row_ =
        code_.variable(fmt::format("{} ? {} : {} - 1", is_real_, wanted, teams), layout_.teams()) * row_lanes();
    member_ = code_.variable(fmt::format("threadIdx.x / {} % {}", team_.interleaved, team_.size), team_.size);
    code_.line("follow_previous_kernel();");

    for (const ir::Node* node : graph_.nodes()) {
      const auto* reduce = node->as<op::Reduce>();
      if (reduce != nullptr && reduce->axes == layout_.axes && node->inputs[0].shape() == layout_.shape) {
        write_reduction(*node);
      }
    }
    write_result();
    return make_program(graph_, code_, "reduce.cuh", ceil_div(layout_.teams(), teams_per_block), threads);
  }

 private:
  int row_lanes() const { return layout_.is_inner ? 1 : layout_.lanes; }

  Coordinates coordinates(const Index& row, const Index& along) {
    const Coordinates kept = code_.coordinates_of(row, layout_.kept);
    const Coordinates reduced = code_.coordinates_of(along, layout_.reduced);
    Coordinates at;
    auto next_kept = kept.begin();
    auto next_reduced = reduced.begin();
    for (std::size_t axis = 0; axis < layout_.shape.size(); ++axis) {
      at.push_back(has_axis(layout_.axes, axis) ? *next_reduced++ : *next_kept++);
    }
    return at;
  }

  Coordinates lane_at(const Index& step, int lane) {
    return layout_.is_inner ? coordinates(first_row_, step * layout_.lanes + lane)
                            : coordinates(first_row_ + lane, step);
  }

  void for_each_step(const std::function<void(const Index&, const Guard&)>& body) {
    const Dim steps = layout_.steps();
    if (steps.most() > kMostHeldElements / layout_.lanes * team_.size) {
      body(code_.open_loop(member_, steps, team_.size, 4), kAlways);
      code_.close_loop();
      return;
    }
    for (std::int64_t first = 0; first < steps.most(); first += team_.size) {
      body(member_ + first, code_.is_within(member_ + first, steps));
    }
  }

  void write_reduction(const ir::Node& node) {
    const ir::Reduction reduction = node.as<op::Reduce>()->reduction;
    const DType type = node.results[0].element;
    const std::string totals = code_.fresh_name();
    const std::string start = neutral(reduction, type);
    const std::string join = joiner(reduction, type);
    code_.line(fmt::format("{} {}[{}];", arithmetic_type(type), totals, row_lanes()));
    for (int lane = 0; lane < row_lanes(); ++lane) code_.line(fmt::format("{}[{}] = {};", totals, lane, start));
    for_each_step([&](const Index& step, const Guard& guard) {
      for (int lane = 0; lane < layout_.lanes; ++lane) {
        const std::string value = emitter_.element(node.inputs[0], lane_at(step, lane), guard);
        code_.line(
            fmt::format("if ({0}) {1}[{2}] = {3}({1}[{2}], {4});", guard, totals, lane % row_lanes(), join, value));
      }
    });
    code_.line(fmt::format("reduce_over_team<{}, {}>({}, {}, {});", team_.size, team_.interleaved, totals, start,
                           as_lambda(join)));
    for (int lane = 0; lane < row_lanes(); ++lane) {
      emitter_.define(node.result(), coordinates(first_row_ + lane, 0),
                      emitter_.finish(node, fmt::format("{}[{}]", totals, lane)));
    }
  }

  void write_result() {
    if (layout_.core.shape() != layout_.shape) {
      std::vector<std::string> elements(row_lanes());
      for (int lane = 0; lane < row_lanes(); ++lane) {
        elements[lane] = emitter_.element(layout_.core, coordinates(first_row_ + lane, 0), kAlways);
      }
      emitter_.store(first_row_, elements, code_.both(is_real_, code_.is_within(member_, 1)));
      return;
    }
    for_each_step([&](const Index& step, const Guard& guard) {
      for (std::size_t result = 0; result < graph_.outputs().size(); ++result) {
        const ir::Value value = result == 0 ? layout_.core : graph_.outputs()[result].value;
        std::vector<std::string> elements(layout_.lanes);
        for (int lane = 0; lane < layout_.lanes; ++lane) {
          elements[lane] = emitter_.element(value, lane_at(step, lane), guard);
        }
        const Index position = code_.position_of(lane_at(step, 0), dense_strides(layout_.shape));
        emitter_.store(position, elements, code_.both(is_real_, guard), result);
      }
    });
  }

  const ir::Graph& graph_;
  const RowLayout& layout_;
  Team team_;
  Code code_;
  Emitter emitter_;
  Guard is_real_;
  Index first_row_;
  Index member_;  // The thread's place in its team.
};

}  // namespace

std::optional<RowLayout> row_layout(const ir::Graph& graph) {
  const auto first = std::find_if(graph.nodes().begin(), graph.nodes().end(),
                                  [](const ir::Node* node) { return node->is<op::Reduce>(); });
  if (first == graph.nodes().end()) return std::nullopt;
  RowLayout layout{.shape = (*first)->inputs[0].shape(), .axes = (*first)->as<op::Reduce>()->axes};
  layout.core = graph.outputs()[0].value;
  while (layout.core.node().is(ir::Fn::identity) || layout.core.as<op::Reshape>() != nullptr) {
    layout.core = layout.core.node().inputs[0];
  }
  if (layout.core.shape() != layout.shape && layout.core.shape() != (*first)->results[0].shape) return std::nullopt;

  Dim contiguous = 1;  // The innermost run of axes that are all reduced or all kept.
  for (std::size_t axis = 0; axis < layout.shape.size(); ++axis) {
    const bool is_reduced = has_axis(layout.axes, axis);
    (is_reduced ? layout.reduced : layout.kept).push_back(layout.shape[axis]);
    if (layout.shape[axis] == 1) continue;
    contiguous = layout.shape[axis] * (is_reduced == layout.is_inner ? contiguous : 1);
    layout.is_inner = is_reduced;
  }
  layout.lanes = lanes_dividing(contiguous, useful_lanes(graph));
  return layout;
}

Program write_rows(const ir::Graph& graph, const std::vector<bool>& is_weight, const RowLayout& layout, Team team) {
  return RowWriter(graph, is_weight, layout, team).write();
}

}  // namespace ingot::cuda
