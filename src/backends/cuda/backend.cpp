#include <algorithm>
#include <cstdlib>

#include "backends/cuda/driver/queue.h"
#include "backends/cuda/tactics/family.h"
#include "backends/cuda/tactics/gemm.h"
#include "base/error.h"
#include "ir/quantised.h"
#include "ir/traits.h"
#include "plan/backends.h"

namespace ingot::cuda {
namespace {

namespace op = ir::op;
using plan::Role;

// Raised when a change to the tactics makes the tuner's earlier answers poor or meaningless.
constexpr int kTacticsRevision = 3;

bool is_attention(const ir::Node& node) { return ir::is_one_of<op::Attention, op::PackedAttention>(node.op); }

class Backend final : public plan::Backend {
 public:
  Backend(Environment environment, plan::Device device)
      : environment_(std::move(environment)), device_(std::move(device)) {
    device_.fingerprint =
        fmt::format("{} {} {}", device_.planned_as(), environment_.target.processors, kTacticsRevision);
    device_.anchors_need_fixed_addresses = true;
    device_.repeats_cheap_work = true;
    device_.reads_scales = true;
    device_.rows_store_codes_too = true;
    device_.channel_bytes = 16;
    for (const auto family : {generated_family, append_family, attention_family, wgmma_family, mma_family,
                              excite_family, cublaslt_family, cudnn_family, positions_family, recurrent_family,
                              scan_family, scatter_family, sort_family, suppress_family}) {
      families_.push_back(family(environment_));
    }
  }

  const plan::Device& device() const override { return device_; }

  Role role(const ir::Node& node) const override {
    if (ir::is_one_of<op::Iota, op::DimValue, op::Reshape, op::Transpose, op::Broadcast, op::Slice>(node.op))
      return Role::view;
    if (ir::is_one_of<op::Map, op::Pad, op::Concat, op::Gather>(node.op)) return Role::pointwise;
    if (ir::is_one_of<op::Reduce, op::Softmax, op::Norm>(node.op)) return Role::row;
    if (ir::is_quantised(node.op)) {
      const bool is_narrow = !ir::has_compressed_weights(node) && window_terms(node) && node.as<op::Conv>()->groups > 1;
      return is_narrow || has_lone_rows(node) || mma_takes(node, environment_.target) ? Role::anchor : Role::declined;
    }
    if (ir::is_one_of<op::MatMul, op::Conv, op::ConvTranspose, op::WindowReduce>(node.op)) return Role::anchor;
    if (is_attention(node)) return attention_takes(node, environment_.target) ? Role::alone : Role::declined;
    return node.is<op::Suppress>() ? Role::declined : Role::alone;
  }

  bool reads_strided(const ir::Node& node, std::size_t operand, const plan::Strided& view) const override {
    if (is_attention(node)) return attention_reads(operand, view);
    if (node.is<op::Append>()) return operand == 1;
    return node.is<op::MatMul>() && gemm_reads(node, operand, view);
  }

  bool fuses_freely(const ir::Node& anchor) const override {
    return wgmma_fuses_freely(anchor, environment_.target) || mma_takes(anchor, environment_.target);
  }

  bool takes_tail(const ir::Node& node) const override { return is_attention(node); }

  // The libraries and the copy engine are told sizes by the host.
  bool reads_counts(const ir::Node& node, const SymbolNames& counts) const override {
    if (node.is<op::MatMul>())
      return wgmma_counts_rows(node, counts, environment_.target) || mma_takes(node, environment_.target);
    if (node.is<op::PackedAttention>()) {
      return std::all_of(node.inputs.begin(), node.inputs.end(), [&](ir::Value operand) {
        const std::optional<plan::Strided> view = plan::strided(operand);
        return !view || !(mentions(view->strides, counts) || mentions(view->offset, counts));
      });
    }
    return role(node) != Role::anchor && !ir::is_one_of<op::Attention, op::Recurrent, op::Append>(node.op);
  }

  std::vector<plan::Bid> bid(const plan::Region& region) override {
    std::vector<plan::Bid> bids;
    const auto& nodes = region.graph.nodes();
    const bool has_codes =
        std::any_of(nodes.begin(), nodes.end(), [](const ir::Node* node) { return ir::is_quantised(node->op); });
    for (const auto& family : families_) {
      if ((!region.is_plain() && !family->fuses_freely()) || (has_codes && !family->takes_codes())) continue;
      for (plan::Bid& bid : family->bid(region)) {
        bid.recipe = fmt::format("{}{}{}", family->name(), bid.recipe.empty() ? "" : " ", bid.recipe);
        bids.push_back(std::move(bid));
      }
    }
    return bids;
  }

  std::unique_ptr<plan::Tactic> make(const plan::Region& region, const std::string& recipe) override {
    std::istringstream words(recipe);
    std::string name;
    words >> name;
    for (const auto& family : families_) {
      if (family->name() == name) return family->make(region, words);
    }
    return nullptr;
  }

  plan::Memory allocate(std::size_t bytes) override { return gpu()->allocate(bytes); }
  std::unique_ptr<plan::Queue> make_queue() override { return cuda::make_queue(gpu()); }

 private:
  const std::shared_ptr<const Gpu>& gpu() const {
    if (!environment_.gpu) {
      fail(ErrorCode::invalid_argument,
           "an engine planned for the target {} cannot run here; save it, and load it on a device",
           device_.description);
    }
    return environment_.gpu;
  }

  Environment environment_;
  plan::Device device_;
  std::vector<std::unique_ptr<Family>> families_;
};

std::string describe(const GpuInfo& info) { return fmt::format("{} ({})", info.name, info.target.architecture()); }

}  // namespace
}  // namespace ingot::cuda

namespace ingot::plan {

std::shared_ptr<Backend> open_cuda(int ordinal, const BackendOptions& options) {
  const auto gpu = std::make_shared<const cuda::Gpu>(ordinal);
  cuda::Target target = gpu->info().target;
  const auto is_listed = [&](const std::string& name) { return std::ranges::count(options.built_for, name) > 0; };
  const bool is_tuned = is_listed(cuda::describe(gpu->info())) || !is_listed(target.architecture());
  // The count of processors sizes grids and chooses tiles, but no kernel needs it to be right.
  if (!is_tuned) target = {.capability = target.capability};
  const Device device{.name = fmt::format("cuda:{}", ordinal),
                      .description = cuda::describe(gpu->info()),
                      .location = {ordinal},
                      .is_tuned = is_tuned,
                      .runs_branches = is_tuned,
                      .launch_microseconds = 1.5,
                      .bytes_per_microsecond = gpu->info().bytes_per_microsecond,
                      .target = is_tuned ? "" : target.architecture()};
  return std::make_shared<cuda::Backend>(cuda::Environment{target, gpu, options}, device);
}

std::shared_ptr<Backend> open_cuda_target(const std::string& architecture, const BackendOptions& options) {
  const long capability = architecture.starts_with("sm_") ? std::strtol(architecture.c_str() + 3, nullptr, 10) : 0;
  const cuda::Target target{.capability = static_cast<int>(capability)};
  const bool is_well_formed = architecture == target.architecture() || architecture + "a" == target.architecture();
  if (!is_well_formed || capability < cuda::kLeastCapability) {
    fail(ErrorCode::invalid_argument, "there is no target \"{}\"; name one from sm_{} on, such as sm_86 or sm_90a",
         architecture, cuda::kLeastCapability);
  }
  const Device device{.name = "cuda",
                      .description = target.architecture(),
                      .location = {0},
                      .is_present = false,
                      .target = target.architecture()};
  return std::make_shared<cuda::Backend>(cuda::Environment{target, nullptr, options}, device);
}

std::vector<Finding> list_gpus() {
  std::vector<Finding> findings;
  const bool has_driver = cuda::examine_driver().found;
  for (int ordinal = 0; has_driver && ordinal < cuda::gpu_count(); ++ordinal) {
    const cuda::GpuInfo info = cuda::describe_gpu(ordinal);
    const bool is_supported = info.target.capability >= cuda::kLeastCapability;
    findings.push_back({fmt::format("cuda:{}", ordinal), is_supported, cuda::describe(info),
                        is_supported ? "" : fmt::format("use a GPU from sm_{} on", cuda::kLeastCapability)});
  }
  return findings;
}

std::vector<Finding> examine_cuda() {
  std::vector<Finding> findings = list_gpus();
  findings.insert(findings.begin(), cuda::examine_driver());
  findings.insert(findings.end(), {cuda::examine_nvrtc(), cuda::examine_cublaslt(), cuda::examine_cudnn()});
  return findings;
}

}  // namespace ingot::plan
