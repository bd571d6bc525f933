#include "backends/harness.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <set>

#include "base/dtype.h"
#include "base/files.h"
#include "plan/backends.h"
#include "runtime/cache.h"
#include "runtime/context.h"

namespace ingot::testing {
namespace {

constexpr std::int64_t kGuardBytes = 256;

/// A caller's tensor on the engine's device, between guard bytes. Floats are guarded and poisoned with NaN, so that
/// reading past an end shows too.
class GuardedTensor {
 public:
  enum class Contents : std::uint8_t { copy, poison };

  GuardedTensor(runtime::Context& context, const Tensor& like, Contents contents)
      : before_(DType::uint8, {static_cast<std::int64_t>(like.bytes()) + 2 * kGuardBytes}) {
    std::memset(before_.data(), is_float(like.type()) ? 0xFF : 0x5A, before_.bytes());
    if (contents == Contents::copy) std::copy_n(like.data<char>(), like.bytes(), before_.data<char>() + kGuardBytes);
    Tensor copy(DType::uint8, before_.shape());
    std::memcpy(copy.data(), before_.data(), before_.bytes());
    whole_ = context.upload(copy);
    tensor_ = Tensor(like.type(), like.shape(), whole_.data<char>() + kGuardBytes, whole_.location());
  }

  const Tensor& tensor() const { return tensor_; }

  /// Brings the bytes back to the host, for the functions below.
  void download(plan::Queue& queue) {
    after_ = Tensor(DType::uint8, before_.shape());
    queue.copy(after_.data(), whole_.data(), after_.bytes());
    queue.wait();
  }
  Tensor contents() const { return {tensor_.type(), tensor_.shape(), after_.data<char>() + kGuardBytes}; }
  bool is_unchanged() const { return same_bytes(0, before_.size()); }
  bool has_guards() const {
    return same_bytes(0, kGuardBytes) && same_bytes(before_.size() - kGuardBytes, kGuardBytes);
  }

 private:
  bool same_bytes(std::int64_t start, std::int64_t count) const {
    return std::memcmp(before_.data<char>() + start, after_.data<char>() + start, count) == 0;
  }

  Tensor before_;
  Tensor whole_;
  Tensor tensor_;
  Tensor after_;
};

std::vector<Tensor> guard_all(runtime::Context& context, const std::vector<Tensor>& tensors,
                              GuardedTensor::Contents contents, std::vector<GuardedTensor>& kept) {
  std::vector<Tensor> guarded;
  guarded.reserve(tensors.size());
  for (const Tensor& tensor : tensors) guarded.push_back(kept.emplace_back(context, tensor, contents).tensor());
  return guarded;
}

// A few roundings, since a back end may hold in float32 what the interpreter rounds after each node.
double tolerance_of(DType type) {
  if (type == DType::float16) return 3e-3;
  if (type == DType::bfloat16) return 2.4e-2;
  if (type == DType::float64) return 1e-12;
  return type == DType::float32 ? 1e-5 : 0;
}

double root_mean_square(const Tensor& tensor) {
  double sum = 0;
  for (std::int64_t i = 0; i < tensor.size(); ++i) {
    const double value = float_at(tensor, i);
    if (std::isfinite(value)) sum += value * value;
  }
  return std::sqrt(sum / static_cast<double>(std::max<std::int64_t>(tensor.size(), 1)));
}

struct Closeness {
  double relative = 0;
  double absolute = 0;
  bool signed_zeros = false;

  bool holds(double actual, double expected) const {
    if (std::isnan(expected)) return std::isnan(actual);
    if (actual == expected) return !signed_zeros || std::signbit(actual) == std::signbit(expected);
    return std::isfinite(expected) && std::abs(actual - expected) <= relative * std::abs(expected) + absolute;
  }
};

std::string float_difference(const Tensor& actual, const Tensor& expected, const Closeness& closeness) {
  std::string first;
  std::int64_t count = 0;
  for (std::int64_t i = 0; i < expected.size(); ++i) {
    if (closeness.holds(float_at(actual, i), float_at(expected, i)) || ++count > 4) continue;
    first += fmt::format("; element {} is {}, not {}", i, float_at(actual, i), float_at(expected, i));
  }
  return count == 0 ? "" : fmt::format("{} of {} differ{}", count, to_string(expected.shape()), first);
}

std::string exact_difference(const Tensor& actual, const Tensor& expected) {
  const std::size_t size = size_of(expected.type());
  for (std::int64_t i = 0; i < expected.size(); ++i) {
    if (std::memcmp(actual.data<char>() + i * size, expected.data<char>() + i * size, size) == 0) continue;
    return fmt::format("element {} of {} is {}, not {}", i, to_string(expected.shape()), int_at(actual, i),
                       int_at(expected, i));
  }
  return "";
}

std::string fault_in_run(runtime::Context& context, plan::Queue& queue, const Model& model, const Run& run,
                         std::vector<GuardedTensor>& kept) {
  std::size_t next = kept.size();
  const std::vector<Tensor> inputs = guard_all(context, run.inputs, GuardedTensor::Contents::copy, kept);
  const std::vector<Tensor> outputs = guard_all(context, run.expected, GuardedTensor::Contents::poison, kept);
  context.enqueue(inputs, outputs, context.stream());
  context.wait();

  std::string fault;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    GuardedTensor& input = kept[next++];
    input.download(queue);
    if (!input.is_unchanged()) fault += fmt::format("\n  input {} was written to", i);
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const std::string& name = model.graph.outputs()[i].name;
    GuardedTensor& output = kept[next++];
    output.download(queue);
    if (!output.has_guards()) fault += fmt::format("\n  {}: bytes beside it were written to", name);
    const std::string wrong = difference(model, output.contents(), run.expected[i]);
    if (!wrong.empty()) fault += fmt::format("\n  {}: {}", name, wrong);
  }
  return fault;
}

// The libraries bid many algorithms that are theirs to test, so one of each kind is enough.
std::string tactic_of(const std::string& recipe) {
  const std::string kind = recipe.substr(0, recipe.find(' '));
  return kind == "cublaslt" || kind == "cudnn" ? kind : recipe;
}

}  // namespace

std::vector<Run> runs_of(const Model& model) {
  std::vector<Run> runs(model.run_count());
  for (std::size_t i = 0; i < runs.size(); ++i) {
    runs[i].inputs = model.inputs_of_run(i);
    runs[i].expected = ir::interpret(model.graph, runs[i].inputs, plan::ref_evaluator());
  }
  return runs;
}

std::string absence_of(const std::string& place) {
  static std::map<std::string, std::shared_ptr<plan::Backend>> opened;
  setenv("INGOT_CACHE_DIR", (own_folder() + "/../test-cache").c_str(), 0);  // NOLINT(concurrency-mt-unsafe)
  if (place == "ref" || place == "cpu" || opened.contains(place)) return "";
  try {
    const plan::BackendOptions options{.store = runtime::open_store({}, Log())};
    opened.emplace(place, place == "cuda" ? plan::open_cuda(0, options) : plan::open_cuda_target(place, options));
    return "";
  } catch (const Error& error) {
    if (error.code() != ErrorCode::device) throw;
    return error.what();
  }
}

std::shared_ptr<const runtime::Engine> engine_for(const Case& test, const std::string& place,
                                                  const plan::BidFilter& force, bool overlaps_launches) {
  runtime::EngineOptions options{
      .log = Log([](LogLevel, std::string_view) {}), .force = force, .overlaps_launches = overlaps_launches};
  (place.starts_with("sm_") ? options.targets.emplace_back() : options.device) = place;
  return runtime::Engine::create({.model = {.graph = test.model().graph}}, options);
}

plan::BidFilter forcing(const std::string& tactic) {
  return [tactic](const plan::Region&, const plan::Bid& bid) { return tactic_of(bid.recipe) == tactic; };
}

void for_each_tactic(const Case& test, const std::string& place,
                     const std::function<void(const runtime::Engine&, const std::string&)>& visit) {
  std::mutex mutex;
  std::map<std::string, std::set<std::string>> untried;
  const auto first = engine_for(test, place, [&](const plan::Region& region, const plan::Bid& bid) {
    const std::lock_guard lock(mutex);
    untried[region.key].insert(tactic_of(bid.recipe));
    return false;
  });
  visit(*first, "none");

  for (const auto& kernel : first->plan().kernels) untried[kernel->region->key].erase(tactic_of(kernel->recipe));
  std::set<std::string> tactics;
  for (const auto& [region, bids] : untried) tactics.insert(bids.begin(), bids.end());
  for (const std::string& tactic : tactics) visit(*engine_for(test, place, forcing(tactic)), tactic);
}

std::string fault_in(const runtime::Engine& engine, const Model& model, const std::vector<Run>& runs) {
  const std::shared_ptr<runtime::Context> context = engine.borrow_context();
  const std::unique_ptr<plan::Queue> queue = engine.plan().backends.front()->make_queue();
  std::vector<GuardedTensor> kept;  // Until the end, so that no two runs have the same addresses.
  for (std::size_t i = 0; i < runs.size(); ++i) {
    const std::string fault = fault_in_run(*context, *queue, model, runs[i], kept);
    if (fault.empty()) continue;
    std::string text = fmt::format("run {}, on", i);
    for (const Tensor& input : runs[i].inputs) text += " " + to_string(input.shape());
    text += ", by";
    for (const auto& kernel : engine.plan().kernels) text += " {" + kernel->recipe + "}";
    return text + fault;
  }
  return "";
}

std::string difference(const Model& model, const Tensor& actual, const Tensor& expected) {
  if (!is_float(expected.type())) return exact_difference(actual, expected);
  const double tolerance =
      model.tolerance.value_or(std::max(tolerance_of(model.type()), tolerance_of(expected.type())));
  if (model.each_within) return float_difference(actual, expected, {tolerance, *model.each_within, true});

  if (model.least_scale) {
    return float_difference(actual, expected,
                            {tolerance, tolerance * std::max(root_mean_square(expected), *model.least_scale)});
  }

  // A few wrong elements can hide in the norm of many.
  const double each = 10 * tolerance;
  const std::string wrong = float_difference(actual, expected, {each, each * root_mean_square(expected)});
  const double error = relative_l2(actual, expected);
  if (wrong.empty() && error <= tolerance) return "";
  return fmt::format("relative L2 is {:.2e} against {:.0e}. {}", error, tolerance, wrong);
}

}  // namespace ingot::testing
