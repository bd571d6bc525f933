#include <deque>
#include <limits>

#include "backends/cuda/codegen/elementwise.h"
#include "backends/cuda/driver/gpu.h"
#include "backends/cuda/driver/launch.h"
#include "backends/cuda/tactics/family.h"
#include "base/error.h"

namespace ingot::cuda {
namespace {

class LoadedProgram {
 public:
  LoadedProgram(Program program, const Environment& environment)
      : program_(std::move(program)), environment_(environment) {
    const Binary binary = compile(std::exchange(program_.source, {}), environment.target, environment.options);
    key_ = binary.key;
    if (!environment.gpu) return;
    const Gpu::Scope scope(*environment.gpu);
    check(driver().cuModuleLoadData(&module_, binary.image.c_str()), "load a kernel");
    check(driver().cuModuleGetFunction(&function_, module_, "region"), "load a kernel");
    if (program_.shared_bytes == 0) return;
    check(
        driver().cuFuncSetAttribute(function_, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, program_.shared_bytes),
        "give a kernel its shared memory");
    check(driver().cuFuncSetAttribute(function_, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, 100),
          "leave room for the next kernel");
  }

  LoadedProgram(const LoadedProgram&) = delete;
  LoadedProgram& operator=(const LoadedProgram&) = delete;

  ~LoadedProgram() {
    if (module_ != nullptr) environment_.gpu->release([&](const Driver& api) { api.cuModuleUnload(module_); });
  }

  const Program& program() const { return program_; }
  const std::string& key() const { return key_; }

  KernelLaunch::Kernel kernel(const Schedule::Pass& pass, const Bindings& bindings) const {
    const std::int64_t blocks = pass.blocks ? *pass.blocks : program_.blocks.evaluate(bindings);
    if (blocks > std::numeric_limits<int>::max()) {
      fail(ErrorCode::unsupported, "a kernel would need {} blocks, which is too many; use smaller shapes", blocks);
    }
    Ints numbers = evaluate(program_.sizes, bindings);
    numbers.insert(numbers.begin(), pass.numbers.begin(), pass.numbers.end());
    return {.function = function_,
            .blocks = static_cast<unsigned>(blocks),
            .threads = static_cast<unsigned>(program_.threads),
            .shared_bytes = static_cast<unsigned>(program_.shared_bytes),
            .starts_early = environment_.target.has_dependent_launch() && environment_.options.overlaps_launches,
            .numbers = std::move(numbers),
            .views = program_.views ? program_.views(bindings) : std::vector<TensorView>{}};
  }

 private:
  Program program_;
  const Environment& environment_;
  std::string key_;
  CUmodule module_ = nullptr;
  CUfunction function_ = nullptr;
};

class CompiledTactic final : public plan::Tactic {
 public:
  CompiledTactic(std::vector<Program> programs, std::function<Schedule(const Bindings&)> schedule,
                 const Environment& environment)
      : schedule_(std::move(schedule)) {
    for (Program& program : programs) programs_.emplace_back(std::move(program), environment);
  }

  Tensor pack(std::size_t operand, const Tensor& weight) const override {
    const auto& packers = programs_.front().program().packers;
    return packers.contains(operand) ? packers.at(operand)(weight) : weight;
  }

  std::unique_ptr<plan::Launch> bind(const Bindings& bindings) const override {
    const Schedule schedule = schedule_(bindings);
    std::vector<KernelLaunch::Kernel> kernels;
    for (const Schedule::Pass& pass : schedule.passes) {
      if (auto kernel = programs_[pass.program].kernel(pass, bindings); kernel.blocks > 0)
        kernels.push_back(std::move(kernel));
    }
    return std::make_unique<KernelLaunch>(std::move(kernels), schedule.workspace_bytes);
  }

  std::vector<std::string> stored_keys() const override {
    std::vector<std::string> keys;
    keys.reserve(programs_.size());
    for (const LoadedProgram& program : programs_) keys.push_back(program.key());
    return keys;
  }

 private:
  std::deque<LoadedProgram> programs_;
  std::function<Schedule(const Bindings&)> schedule_;
};

class WithFallback final : public plan::Tactic {
 public:
  WithFallback(std::unique_ptr<plan::Tactic> library, std::unique_ptr<plan::Tactic> fallback)
      : library_(std::move(library)), fallback_(std::move(fallback)) {}

  std::unique_ptr<plan::Launch> bind(const Bindings& bindings) const override {
    std::unique_ptr<plan::Launch> launch = library_->bind(bindings);
    return launch ? std::move(launch) : fallback_->bind(bindings);
  }

  std::vector<std::string> stored_keys() const override { return fallback_->stored_keys(); }

 private:
  std::unique_ptr<plan::Tactic> library_;
  std::unique_ptr<plan::Tactic> fallback_;
};

}  // namespace

std::unique_ptr<plan::Tactic> compiled_tactic(Program program, const Environment& environment) {
  return compiled_tactic({std::move(program)}, [](const Bindings&) { return Schedule{.passes = {{0}}}; }, environment);
}

std::unique_ptr<plan::Tactic> compiled_tactic(std::vector<Program> programs,
                                              std::function<Schedule(const Bindings&)> schedule,
                                              const Environment& environment) {
  return std::make_unique<CompiledTactic>(std::move(programs), std::move(schedule), environment);
}

std::string operand(const plan::Region& region, std::size_t index) {
  return fmt::format("p.x{}", region.operand_index(plan::strided(region.anchor->inputs[index]).value().base));
}

std::unique_ptr<plan::Tactic> serving_all_sizes(std::unique_ptr<plan::Tactic> library, const plan::Region& region,
                                                const Environment& environment) {
  if (environment.gpu && library->bind(region.usual_bindings()) == nullptr) return nullptr;
  if (region.is_static()) return library;
  auto fallback = compiled_tactic(write_elementwise(region.graph, region.is_weight, {}, false), environment);
  return std::make_unique<WithFallback>(std::move(library), std::move(fallback));
}

}  // namespace ingot::cuda
