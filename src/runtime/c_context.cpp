// The C ABI's contexts.
#include <algorithm>

#include "runtime/api_boundary.h"
#include "runtime/c_boundary.h"
#include "runtime/c_types.h"
#include "runtime/context.h"

using namespace ingot;  // NOLINT(google-build-using-namespace): all here has C linkage
using runtime::given;
using runtime::guarded;

struct ingot_context {
 public:
  explicit ingot_context(const runtime::Engine& engine) : engine_(&engine), context_(engine.borrow_context()) {
    for (const auto* infos : {&engine.inputs(), &engine.outputs()})
      std::ranges::for_each(*infos, runtime::require_plain);
  }

  runtime::Context& inner() const { return *context_; }

  void bind(bool is_output, const char* name, const ingot_tensor* tensor) {
    const char* kind = is_output ? "output" : "input";
    require_name(is_output ? engine_->outputs() : engine_->inputs(), kind, name);
    Tensors& bound = is_output ? buffers_ : inputs_;
    // A later run must not fall back on the buffer that this one was to replace.
    bound.erase(name);
    try {
      if (tensor != nullptr) bound.emplace(name, runtime::from_c(*tensor, engine_->device().location));
    } catch (const Error& error) {
      rethrow_in(fmt::format(R"({} "{}")", kind, name), error);
    }
  }

  void set_allocator(ingot_allocator allocator, void* user) {
    allocator_ = allocator;
    user_ = user;
  }

  void enqueue(void* stream) {
    Tensors results;
    const std::vector<Tensor> inputs = runtime::graph_inputs(*engine_, inputs_);
    // The last run's results may be among the inputs.
    const Tensors previous = std::exchange(results_, {});
    try {
      context_->enqueue(inputs, stream, [&](std::size_t index, DType type, const Ints& shape) {
        const std::string& name = engine_->outputs()[index].name;
        return results[name] = place_for(name, type, shape);
      });
    } catch (const std::exception&) {
      context_->settle();
      throw;
    }
    results_ = std::move(results);
  }

  ingot_tensor result(const char* name) const {
    require_name(engine_->outputs(), "output", name);
    const auto found = results_.find(name);
    if (found == results_.end()) fail(ErrorCode::invalid_argument, "there are no outputs until a run has succeeded");
    return runtime::to_c(found->second);
  }

 private:
  static void require_name(const std::vector<TensorInfo>& infos, const char* kind, const char* name) {
    if (std::ranges::find(infos, given(name, "name"), &TensorInfo::name) != infos.end()) return;
    std::string names;
    for (const TensorInfo& info : infos) names += fmt::format(R"({}"{}")", names.empty() ? "" : ", ", info.name);
    fail(ErrorCode::invalid_argument, R"(the model has no {} "{}"; it has {})", kind, name, names);
  }

  Tensor place_for(const std::string& name, DType type, const Ints& shape) const {
    if (const auto found = buffers_.find(name); found != buffers_.end()) return found->second;
    if (allocator_ == nullptr) return {type, shape};
    ingot_tensor output = runtime::to_c(TensorType{type, shape});
    const std::size_t bytes = element_count(shape) * size_of(type);
    allocator_(user_, name.c_str(), bytes, &output);
    if (output.data == nullptr && bytes > 0) {
      fail(ErrorCode::out_of_memory, R"(the allocator gave no memory for output "{}", which needs {} bytes)", name,
           bytes);
    }
    return runtime::from_c(output, engine_->device().location);
  }

  const runtime::Engine* engine_;
  Tensors inputs_;
  Tensors buffers_;
  Tensors results_;
  ingot_allocator allocator_ = nullptr;
  void* user_ = nullptr;
  std::shared_ptr<runtime::Context> context_;  // Last, since it waits for the work that writes the results.
};

ingot_status ingot_context_create(const ingot_engine* engine, ingot_context** context) {
  return runtime::create(context, [&] { return ingot_context(*given(engine, "engine")->engine); });
}

void ingot_context_free(ingot_context* context) { delete context; }

ingot_status ingot_context_set_input(ingot_context* context, const char* name, const ingot_tensor* input) {
  return guarded([&] { given(context, "context")->bind(false, name, input); });
}

ingot_status ingot_context_set_output(ingot_context* context, const char* name, const ingot_tensor* output) {
  return guarded([&] { given(context, "context")->bind(true, name, output); });
}

ingot_status ingot_context_set_allocator(ingot_context* context, ingot_allocator allocator, void* user) {
  return guarded([&] { given(context, "context")->set_allocator(allocator, user); });
}

ingot_status ingot_context_get_output(const ingot_context* context, const char* name, ingot_tensor* output) {
  return guarded([&] { *given(output, "output") = given(context, "context")->result(name); });
}

ingot_status ingot_context_run(ingot_context* context) {
  return guarded([&] {
    given(context, "context")->enqueue(context->inner().stream());
    context->inner().wait();
  });
}

ingot_status ingot_context_enqueue(ingot_context* context, void* stream) {
  return guarded([&] { given(context, "context")->enqueue(stream); });
}

ingot_status ingot_context_wait(ingot_context* context) {
  return guarded([&] { given(context, "context")->inner().wait(); });
}

ingot_status ingot_context_warmup(ingot_context* context) {
  return guarded([&] { given(context, "context")->inner().warmup(); });
}

ingot_status ingot_context_reset(ingot_context* context) {
  return guarded([&] { given(context, "context")->inner().reset(); });
}
