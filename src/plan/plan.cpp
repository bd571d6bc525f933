#include "plan/plan.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "base/error.h"
#include "ir/nested.h"
#include "plan/copies.h"
#include "plan/fuse.h"
#include "plan/lower.h"
#include "plan/place.h"
#include "plan/tuner.h"
#include "plan/weights.h"

namespace ingot::plan {
namespace {

struct Chosen {
  std::vector<Cut> cuts;
  std::vector<const Kernel*> kernels;
};

void choose(const std::vector<std::vector<Cut>>& proposals, Backend& backend, const PlanOptions& options, Plan& plan,
            Chosen& chosen) {
  std::vector<Question> questions(proposals.size());
  for (std::size_t index = 0; index < proposals.size(); ++index) {
    for (const Cut& cut : proposals[index]) questions[index].push_back(cut.region);
  }
  const std::vector<Answer> answers = choose_tactics(questions, backend, options, plan);
  for (std::size_t index = 0; index < proposals.size(); ++index) {
    chosen.cuts.push_back(proposals[index][answers[index].option]);
    chosen.kernels.push_back(answers[index].kernel);
  }
}

/// The anchors choose first, since how much each takes decides what is left to group.
Chosen cover(const ir::Graph& graph, Backend& backend, const PlanOptions& options, Plan& plan) {
  const Fuser fuser(graph, backend);
  Chosen chosen;
  choose(fuser.propose_chains(), backend, options, plan, chosen);
  choose(fuser.propose_anchors(chosen.cuts), backend, options, plan, chosen);
  std::vector<std::vector<Cut>> rest;
  for (Cut& cut : fuser.group_rest(chosen.cuts)) rest.push_back({std::move(cut)});
  choose(rest, backend, options, plan, chosen);
  return chosen;
}

/// Writes the stage's steps, each where its first result stands, and returns the weights that they refer to.
std::vector<WeightUse> schedule(const ir::Graph& graph, const Chosen& chosen, Stage& stage) {
  std::map<std::size_t, std::size_t> order;
  for (std::size_t index = 0; index < chosen.cuts.size(); ++index) order[chosen.cuts[index].results[0].id()] = index;

  std::map<std::size_t, BufferRef> buffers;
  for (std::size_t index = 0; index < stage.input_slots.size(); ++index) {
    buffers[graph.inputs()[index].id()] = {BufferRef::Kind::slot, stage.input_slots[index]};
  }
  for (std::size_t index = 0; index < stage.output_slots.size(); ++index) {
    buffers[graph.outputs()[index].value.id()] = {BufferRef::Kind::slot, stage.output_slots[index]};
  }

  std::vector<WeightUse> weights;
  std::map<std::tuple<const Kernel*, std::size_t, std::size_t>, std::size_t> weight_index;
  for (const auto& [position, index] : order) {
    const Cut& cut = chosen.cuts[index];
    Step step{.kernel = chosen.kernels[index], .origins = cut.origins, .label = graph.describe(cut.origins)};
    for (std::size_t operand = 0; operand < cut.operands.size(); ++operand) {
      const ir::Value value = cut.operands[operand];
      if (const Tensor* constant = value.constant()) {
        const auto [entry, is_new] = weight_index.try_emplace({step.kernel, operand, value.id()}, weights.size());
        if (is_new) weights.push_back({step.kernel, operand, *constant});
        step.operands.push_back({BufferRef::Kind::weight, entry->second});
      } else {
        step.operands.push_back(buffers.at(value.id()));
      }
    }
    for (const ir::Value result : cut.results) {
      const BufferRef temporary{BufferRef::Kind::temporary, stage.temporaries.size()};
      const auto [entry, is_new] = buffers.try_emplace(result.id(), temporary);
      if (is_new) stage.temporaries.push_back(result.type());
      step.results.push_back(entry->second);
    }
    stage.steps.push_back(std::move(step));
  }
  return weights;
}

void plan_nested(ir::Graph piece, Stage& stage, const PlanOptions& options, Plan& plan) {
  stage.nested = std::make_shared<const ir::Graph>(std::move(piece));
  for (const ir::Subgraph& graph : ir::subgraphs_of(stage.nested->nodes().back()->op)) {
    const Plan& inner = stage.inner_plans.emplace_back(make_plan(*graph, plan.backends[0], options));
    plan.fallbacks.insert(plan.fallbacks.end(), inner.fallbacks.begin(), inner.fallbacks.end());
    plan.stored_keys.insert(plan.stored_keys.end(), inner.stored_keys.begin(), inner.stored_keys.end());
    plan.weight_bytes += inner.weight_bytes;
    plan.answers_missed += inner.answers_missed;
  }
}

}  // namespace

Plan make_plan(const ir::Graph& graph, std::shared_ptr<Backend> backend, const PlanOptions& options) {
  Plan plan{.workspace_limit = options.workspace_limit};
  plan.backends.push_back(std::move(backend));
  std::vector<ir::Graph> pieces = place(lower(graph, *plan.backends[0], options.log), options, plan);
  for (std::size_t index = 0; index < pieces.size(); ++index) {
    Stage& stage = plan.stages[index];
    if (!pieces[index].nodes().empty() && ir::is_nested(pieces[index].nodes().back()->op)) {
      plan_nested(std::move(pieces[index]), stage, options, plan);
      continue;
    }
    Backend& owner = *plan.backends[stage.backend];
    const ir::Graph piece = insert_copies(pieces[index], owner);
    const Chosen chosen = cover(piece, owner, options, plan);
    stage.weights = load_weights(schedule(piece, chosen, stage), owner, plan.weight_bytes);
  }
  return plan;
}

}  // namespace ingot::plan
