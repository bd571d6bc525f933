#include "quantize/limit.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/dtype.h"
#include "base/error.h"
#include "onnx/order.h"
#include "quantize/search.h"

namespace ingot::quantize {
namespace {

using Names = std::vector<std::string>;

constexpr std::size_t kMostRankingSamples = 4;
/// Stands for an output that is not finite or has another shape.
constexpr double kHugeError = 1e6;
constexpr std::size_t kMostListed = 8;

/// Each product or convolution, with the nodes that follow it up to the next. Its own name comes first.
std::vector<Names> stretches_of(const ir::Graph& graph) {
  const std::set<std::string_view> anchors{"Attention", "Conv", "ConvTranspose", "Einsum", "GRU",
                                           "Gemm",      "LSTM", "MatMul",        "RNN"};
  std::vector<Names> stretches;
  for (const ir::SourceNode& node : *graph.sources) {
    if (node.type == "Constant") continue;
    if (stretches.empty() || anchors.contains(node.type)) stretches.emplace_back();
    stretches.back().push_back(node.name);
  }
  return stretches;
}

std::string listed(const Names& names) {
  std::string text;
  for (std::size_t i = 0; i < names.size() && i < kMostListed; ++i) text += (i > 0 ? ", " : "") + names[i];
  if (names.size() <= kMostListed) return text;
  return fmt::format("{} and {} more, which `ingot inspect` lists", text, names.size() - kMostListed);
}

}  // namespace

class Limit::Search {
 public:
  Search(const Limit& limit, const Survey& survey, const Recipe& recipe)
      : options_(limit.options_), expected_(limit.expected_), survey_(survey), recipe_(recipe) {}

  Names run(Choice& choice) {
    const double limit = options_.max_error;
    const double first = worst(choice);
    if (first > limit) {
      Choice floats{std::vector<bool>(choice.layers.size()), choice.kept_nodes};
      if (worst(floats) > limit) widen(floats);
      choice.kept_nodes = floats.kept_nodes;
      raise_layers(choice);
    }
    std::string outcome = fmt::format("the largest relative error on the samples is {:.2g}", worst(choice));
    if (!raised_.empty()) {
      outcome +=
          fmt::format(" and no longer {:.2g}, with these layers in higher precision: {}", first, listed(raised_));
    }
    options_.log.notice(outcome);
    remarks_.insert(
        remarks_.begin(),
        fmt::format("the largest relative error on the samples is {:.2g}, of {:g} allowed", worst(choice), limit));
    return remarks_;
  }

 private:
  void widen(Choice& floats) {
    const std::vector<Names> stretches = stretches_of(survey_.graph());
    const auto choice_for = [&, start = floats](const std::vector<bool>& low) {
      Choice choice = start;
      for (std::size_t i = 0; i < low.size(); ++i) {
        if (!low[i]) choice.kept_nodes.insert(stretches[i].begin(), stretches[i].end());
      }
      return choice;
    };
    if (const double least = worst(choice_for(std::vector<bool>(stretches.size()))); least > options_.max_error) {
      fail(ErrorCode::invalid_argument,
           "--max-error {:g} cannot be met: with every layer in fp32, rounding alone gives a relative error of {:.2g}; "
           "allow more than that",
           options_.max_error, least);
    }
    const auto [order, low] = search(stretches.size(), choice_for);
    for (const std::size_t i : order) {
      if (!low[i]) report(stretches[i].front(), "stays in float32 with the nodes that follow it");
    }
    floats = choice_for(low);
  }

  void raise_layers(Choice& choice) {
    std::vector<std::size_t> layers;
    for (std::size_t index = 0; index < choice.layers.size(); ++index) {
      if (choice.kept_nodes.contains(name_of(index))) choice.layers[index] = false;
      if (choice.layers[index]) layers.push_back(index);
    }
    if (worst(choice) <= options_.max_error) return;
    const auto choice_for = [&, start = choice](const std::vector<bool>& low) {
      Choice changed = start;
      for (std::size_t i = 0; i < low.size(); ++i) changed.layers[layers[i]] = low[i];
      return changed;
    };
    const auto [order, low] = search(layers.size(), choice_for);
    for (const std::size_t i : order) {
      if (!low[i]) report(name_of(layers[i]), "is not quantised");
    }
    choice = choice_for(low);
  }

  std::pair<std::vector<std::size_t>, std::vector<bool>> search(
      std::size_t count, const std::function<Choice(const std::vector<bool>&)>& choice_for) {
    options_.log.progress(fmt::format("finding the most sensitive of {} layers", count));
    const std::vector<std::size_t> order = by_sensitivity(count, [&](const std::vector<bool>& low) {
      const std::vector<double> found = errors(choice_for(low), std::min(expected_.size(), kMostRankingSamples));
      return std::inner_product(found.begin(), found.end(), found.begin(), 0.0);
    });
    return {order, lowest_within(order, options_.max_error,
                                 [&](const std::vector<bool>& low) { return worst(choice_for(low)); })};
  }

  double worst(const Choice& choice) {
    const auto [entry, is_new] = worst_.try_emplace({choice.layers, choice.kept_nodes}, 0);
    if (is_new) {
      for (const double error : errors(choice, expected_.size())) entry->second = std::max(entry->second, error);
    }
    return entry->second;
  }

  /// Of each float output on each of `count` samples, which are spread over all.
  std::vector<double> errors(const Choice& choice, std::size_t count) const {
    const auto position = [&](std::size_t i) { return i * expected_.size() / count; };
    std::vector<ir::Sample> samples;
    samples.reserve(count);
    for (std::size_t i = 0; i < count; ++i) samples.push_back(options_.guidance.samples[position(i)]);
    passes::Guidance guidance = options_.guidance;
    guidance.kept_nodes = choice.kept_nodes;
    guidance.samples = samples;

    std::vector<double> found;
    run_graph(imported(write_pairs(survey_, recipe_, choice), survey_.origin()), options_.precision, guidance,
              survey_.origin(), [&](std::size_t i, const std::vector<Tensor>& outputs) {
                const std::vector<Tensor>& expected = expected_[position(i)];
                for (std::size_t k = 0; k < outputs.size(); ++k) {
                  if (!is_float(expected[k].type())) continue;
                  const bool fits = outputs[k].shape() == expected[k].shape();
                  found.push_back(std::min(kHugeError, fits ? relative_l2(outputs[k], expected[k]) : kHugeError));
                }
              });
    return found;
  }

  const std::string& name_of(std::size_t layer) const { return onnx::name_of(*recipe_.layers[layer].node); }

  void report(const std::string& name, std::string_view fate) {
    raised_.push_back(name);
    remarks_.push_back(fmt::format("node \"{}\" {}, to meet the limit on the error", name, fate));
  }

  const Options& options_;
  const std::vector<std::vector<Tensor>>& expected_;
  const Survey& survey_;
  const Recipe& recipe_;
  std::map<std::pair<std::vector<bool>, std::set<std::string>>, double> worst_;
  Names raised_;
  Names remarks_;
};

Limit::Limit(const Survey& original, const Options& options) : options_(options) {
  const ir::Graph graph = imported(original.model(), original.origin());
  const auto is_real = [](const ir::Output& output) { return is_float(output.value.element()); };
  if (std::none_of(graph.outputs().begin(), graph.outputs().end(), is_real)) {
    fail(ErrorCode::invalid_argument,
         "--max-error is measured on float outputs, and the model has none; leave it out, or export the model with its "
         "scores as an output");
  }
  run_graph(graph, passes::Precision::fp32, options.guidance, original.origin(),
            [&](std::size_t /*sample*/, const std::vector<Tensor>& outputs) { expected_.push_back(outputs); });
}

Names Limit::meet(const Survey& survey, const Recipe& recipe, Choice& choice) const {
  return Search(*this, survey, recipe).run(choice);
}

}  // namespace ingot::quantize
