// A back end whose roles are a GPU's and whose tactics interpret their region, so that planning is tested anywhere.
#pragma once

#include <atomic>
#include <cstring>
#include <functional>
#include <map>
#include <mutex>

#include "plan/backends.h"
#include "plan/host.h"
#include "plan/memory.h"
#include "plan/plan.h"

namespace ingot::plan {

class MemoryStore final : public Store {
 public:
  std::optional<std::string> get(const std::string& key) override {
    const std::lock_guard lock(mutex_);
    const auto found = entries_.find(key);
    return found == entries_.end() ? std::nullopt : std::optional(found->second);
  }
  void put(const std::string& key, const std::string& value) override {
    const std::lock_guard lock(mutex_);
    entries_[key] = value;
  }

 private:
  std::mutex mutex_;
  std::map<std::string, std::string> entries_;
};

/// A recipe is "KIND MICROSECONDS". The kind "wrong" writes nothing, and "missing" cannot be made.
class FakeBackend final : public Backend {
 public:
  Device traits{.name = "fake", .description = "fake", .fingerprint = "fake"};
  std::function<std::vector<Bid>(const Region&)> bids = [](const Region&) { return std::vector<Bid>{{"plain 1"}}; };
  std::function<bool(const ir::Node&)> declines = [](const ir::Node&) { return false; };
  bool has_own_kernels = false;
  std::atomic<int> bid_calls = 0;

  const Device& device() const override { return traits; }

  Role role(const ir::Node& node) const override {
    namespace op = ir::op;
    if (declines(node)) return Role::declined;
    if (node.is<op::Reshape>() || node.is<op::Transpose>() || node.is<op::Slice>() || node.is<op::Broadcast>()) {
      return Role::view;
    }
    if (node.is<op::Map>() || node.is<op::Concat>() || node.is<op::Pad>()) return Role::pointwise;
    if (node.is<op::Reduce>() || node.is<op::Norm>() || node.is<op::Softmax>()) return Role::row;
    return node.is<op::MatMul>() || node.is<op::Conv>() ? Role::anchor : Role::alone;
  }

  bool reads_strided(const ir::Node&, std::size_t, const Strided& view) const override {
    return view.strides.back() == 1;
  }

  bool fuses_freely(const ir::Node&) const override { return has_own_kernels; }
  bool takes_tail(const ir::Node& node) const override { return has_own_kernels && node.is<ir::op::Attention>(); }

  std::vector<Bid> bid(const Region& region) override {
    ++bid_calls;
    return bids(region);
  }

  std::unique_ptr<Tactic> make(const Region& region, const std::string& recipe) override {
    if (recipe.starts_with("missing")) return nullptr;
    return std::make_unique<Interpreted>(region, recipe, clock_);
  }

  Memory allocate(std::size_t bytes) override { return allocate_on_host(bytes); }
  std::unique_ptr<Queue> make_queue() override { return std::make_unique<ClockedQueue>(clock_); }

 private:
  class Interpreted final : public Tactic, public HostLaunch {
   public:
    Interpreted(const Region& region, std::string recipe, double& clock)
        : region_(region), recipe_(std::move(recipe)), clock_(clock) {}

    std::unique_ptr<Launch> bind(const Bindings&) const override { return std::make_unique<Interpreted>(*this); }

    void run(const Buffers& buffers) const override {
      clock_ += std::stod(recipe_.substr(recipe_.find(' ')));
      if (recipe_.starts_with("wrong")) return;
      std::vector<Tensor> inputs;
      for (const ir::Value input : region_.graph.inputs()) {
        inputs.emplace_back(input.element(), usual(input.shape()), buffers.operands[inputs.size()]);
      }
      const Tensor result = ir::interpret(region_.graph, inputs, ref_evaluator())[0];
      std::memcpy(buffers.results[0], result.data(), result.bytes());
    }

   private:
    const Region& region_;
    std::string recipe_;
    double& clock_;
  };

  class ClockedQueue final : public HostQueue {
   public:
    explicit ClockedQueue(double& clock) : clock_(clock) {}

    double time(const std::function<void()>& work, bool) override {
      const double start = clock_;
      work();
      return clock_ - start;
    }

   private:
    double& clock_;
  };

  double clock_ = 0;
};

/// Each step as its region's operations: "MatMul add | Norm". Stages are set apart by " || ".
inline std::string outline(const Plan& plan) {
  std::string text;
  for (const Stage& stage : plan.stages) {
    std::string steps;
    for (const Step& step : stage.steps) {
      if (!steps.empty()) steps += " |";
      for (const ir::Node* node : step.kernel->region->graph.nodes()) {
        if (!node->inputs.empty()) steps += " " + std::string(ir::name_of(node->op));
      }
    }
    text += (text.empty() ? "" : " ||") + steps;
  }
  return text.substr(1);
}

}  // namespace ingot::plan
