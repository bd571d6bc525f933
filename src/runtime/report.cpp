#include "runtime/report.h"

#include <nlohmann/json.hpp>

#include "ir/text.h"
#include "runtime/ports.h"

namespace ingot::runtime {
namespace {

using Json = nlohmann::ordered_json;

std::vector<std::string> ops_of(const ir::Graph& graph) {
  std::vector<std::string> ops;
  for (const ir::Node* node : graph.nodes()) {
    if (!node->is<ir::op::Input>() && !node->is<ir::op::Constant>()) ops.emplace_back(ir::name_of(node->op));
  }
  return ops;
}

LaunchReport report_launch(const Engine& engine, const plan::Plan& plan, const plan::Stage& stage,
                           std::size_t stage_index, const plan::Step& step) {
  LaunchReport launch{.stage = stage_index,
                      .device = plan.backends[stage.backend]->device().name,
                      .tactic = step.kernel->tactic_name(),
                      .recipe = step.kernel->recipe,
                      .ops = ops_of(step.kernel->region->graph),
                      .nodes = nodes_of(step, engine.model().graph)};
  for (const plan::BufferRef& result : step.results) {
    const bool is_slot = result.kind == plan::BufferRef::Kind::slot;
    launch.results.push_back(ir::to_string((is_slot ? plan.slots : stage.temporaries)[result.index]));
  }
  return launch;
}

/// The stages inside a nested node are numbered right after its own.
void report_stages(const Engine& engine, const plan::Plan& plan, Report& report) {
  for (const plan::Stage& stage : plan.stages) {
    const std::size_t index = report.stages++;
    for (const plan::Step& step : stage.steps)
      report.launches.push_back(report_launch(engine, plan, stage, index, step));
    if (stage.nested && stage.nested->nodes().back()->is<ir::op::Deferred>()) {
      report.remarks.push_back(
          stage.nested->describe(stage.nested->nodes().back()->origins) +
          ": an axis or a rank is known only at run time, so this part is planned then, once for each value");
    }
    for (const plan::Plan& inner : stage.inner_plans) report_stages(engine, inner, report);
  }
}

template <class Item>
Json list_of(const std::vector<Item>& items, Json (*convert)(const Item&)) {
  Json list = Json::array();
  for (const Item& item : items) list.push_back(convert(item));
  return list;
}

Json size_json(const Dimension& dimension) { return dimension.size < 0 ? Json(dimension.name) : Json(dimension.size); }

Json tensor_json(const TensorInfo& info) {
  Json json = {{"name", info.name},
               {"dtype", name_of(info.type)},
               {"shape", info.has_rank ? list_of(info.shape, size_json) : Json()}};
  if (info.is_sequence) json["sequence"] = true;
  if (info.is_optional) json["optional"] = true;
  return json;
}

Json state_json(const StateReport& state) {
  return {{"output", state.output},
          {"input", state.input.name},
          {"dtype", name_of(state.input.type)},
          {"shape", list_of(state.input.shape, size_json)},
          {"grows_in_place", state.grows_in_place}};
}

Json symbol_json(const Symbol& symbol) {
  const Json most = symbol.most == kUnbounded ? Json() : Json(symbol.most);
  return {{"name", symbol.name}, {"least", symbol.least}, {"usual", symbol.usual}, {"most", most}};
}

Json memory_json(const std::optional<Footprint>& memory) {
  if (!memory) return {};
  return {{"run_bytes", memory->total()}, {"buffer_bytes", memory->buffers}, {"scratch_bytes", memory->scratch}};
}

Json node_json(const ir::SourceNode& node) { return {{"name", node.name}, {"op", node.type}}; }

Json launch_json(const LaunchReport& launch) {
  return {{"stage", launch.stage},
          {"device", launch.device},
          {"tactic", launch.tactic},
          {"recipe", launch.recipe},
          {"ops", launch.ops},
          {"results", launch.results},
          {"nodes", list_of(launch.nodes, node_json)}};
}

Json fallback_json(const plan::Fallback& fallback) {
  return {{"node", fallback.node}, {"device", fallback.device}, {"reason", fallback.reason}};
}

}  // namespace

std::vector<ir::SourceNode> nodes_of(const plan::Step& step, const ir::Graph& graph) {
  std::vector<ir::SourceNode> nodes;
  if (graph.sources == nullptr) return nodes;
  for (const std::int32_t origin : step.origins) nodes.push_back(graph.sources->at(origin));
  return nodes;
}

std::vector<Symbol> input_symbols(const ir::Graph& graph) {
  std::vector<Symbol> symbols;
  for (const ir::Value input : graph.inputs()) {
    for (const Dim& dim : input.shape()) dim.collect_symbols(symbols);
  }
  return symbols;
}

Report make_report(const Engine& engine) {
  const PortableModel& model = engine.model();
  const plan::Plan& plan = engine.plan();
  Report report{.device = engine.device().name,
                .device_description = engine.device().description,
                .precision = std::string(passes::name_of(model.precision)),
                .inputs = engine.inputs(),
                .outputs = engine.outputs(),
                .dimensions = input_symbols(model.graph),
                .metadata = model.metadata,
                .weight_bytes = plan.weight_bytes,
                .usual_memory = footprint_of(plan, &Symbol::usual),
                .largest_memory = footprint_of(plan, &Symbol::most),
                .fallbacks = plan.fallbacks,
                .remarks = model.remarks};
  for (const ir::Output& output : std::span(model.graph.outputs()).last(model.states.size())) {
    const std::size_t index = report.state.size();
    report.state.push_back({output.name, state_info(model, index), model.states[index].grows_in_place()});
  }
  for (const std::string& op : ops_of(model.graph)) ++report.ops[op];
  report_stages(engine, plan, report);
  return report;
}

std::string to_json(const Report& report) {
  Json json = {
      {"device", report.device},
      {"device_description", report.device_description},
      {"precision", report.precision},
      {"inputs", list_of(report.inputs, tensor_json)},
      {"outputs", list_of(report.outputs, tensor_json)},
      {"state", list_of(report.state, state_json)},
      {"dimensions", list_of(report.dimensions, symbol_json)},
      {"metadata", report.metadata},
      {"weight_bytes", report.weight_bytes},
      {"memory", {{"usual", memory_json(report.usual_memory)}, {"largest", memory_json(report.largest_memory)}}},
      {"ops", report.ops},
      {"stages", report.stages},
      {"launches", list_of(report.launches, launch_json)},
      {"fallbacks", list_of(report.fallbacks, fallback_json)},
      {"remarks", report.remarks}};
  if (report.graph) json["graph"] = *report.graph;
  // Names come from the model, and need not be valid UTF-8.
  return json.dump(2, ' ', false, Json::error_handler_t::replace);
}

}  // namespace ingot::runtime
