#include "ort/kernel.h"

#include <algorithm>
#include <cstring>

#include "runtime/api_boundary.h"
#include "runtime/context.h"
#include "runtime/ports.h"

namespace ingot::ort {
namespace {

std::optional<std::size_t> place_of(const std::string& name, const std::vector<std::string>& names) {
  const auto found = std::ranges::find(names, name);
  return found != names.end() ? std::optional<std::size_t>(found - names.begin()) : std::nullopt;
}

}  // namespace

Kernel::Kernel(EnginePointer engine, const OrtNode* fused, const std::vector<std::string>& inputs,
               const std::vector<std::string>& outputs, GpuMemory* memory, bool is_from_context)
    : OrtNodeComputeInfo{}, engine_(std::move(engine)), memory_(memory), is_from_context_(is_from_context) {
  if (inputs.size() != engine_->inputs().size() || outputs.size() != engine_->outputs().size() ||
      !engine_->model().states.empty()) {
    fail(ErrorCode::invalid_model, "a node with {} inputs and {} outputs holds an engine that was not made for it",
         inputs.size(), outputs.size());
  }
  const std::vector<std::string> given = input_names(fused);
  for (const std::string& name : inputs) {
    const std::optional<std::size_t> place = place_of(name, given);
    if (!place) fail(ErrorCode::invalid_model, R"(ONNX Runtime does not pass "{}" to the node that reads it)", name);
    inputs_.push_back(*place);
  }
  const std::vector<std::string> wanted = output_names(fused);
  for (const std::string& name : outputs) outputs_.push_back(place_of(name, wanted));

  ort_version_supported = kApiVersion;
  CreateState = [](OrtNodeComputeInfo* /*self*/, OrtNodeComputeContext* /*context*/, void** state) -> OrtStatus* {
    *state = nullptr;
    return nullptr;
  };
  Compute = [](OrtNodeComputeInfo* self, void* /*state*/, OrtKernelContext* call) {
    return guarded([&] { static_cast<Kernel*>(self)->compute(call); });
  };
  ReleaseState = [](OrtNodeComputeInfo* /*self*/, void* /*state*/) {};
}

void Kernel::compute(OrtKernelContext* call) const {
  std::vector<Tensor> inputs;
  inputs.reserve(inputs_.size());
  for (const std::size_t place : inputs_) {
    const auto* value = get<const OrtValue*>(api().KernelContext_GetInput, call, place);
    if (value == nullptr) {
      fail(ErrorCode::invalid_argument, R"(input "{}" is missing)", engine_->inputs()[inputs.size()].name);
    }
    inputs.push_back(tensor_of(value));
  }
  try {
    run(call, inputs);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::invalid_argument) throw;
    fail(error.code(), "{}", explain_refusal(error.what(), engine_->model().metadata, inputs, is_from_context_));
  }
}

void Kernel::run(OrtKernelContext* call, const std::vector<Tensor>& inputs) const {
  const runtime::PortableModel& model = engine_->model();
  std::vector<Tensor> encoded;
  const bool takes_inputs_as_they_are = runtime::is_plain(model.ports.inputs);
  if (!takes_inputs_as_they_are) {
    Tensors named;
    for (std::size_t i = 0; i < inputs.size(); ++i) named[engine_->inputs()[i].name] = inputs[i];
    encoded = runtime::graph_inputs(*engine_, named);
  }
  const std::vector<Tensor>& arranged = takes_inputs_as_they_are ? inputs : encoded;
  if (memory_ != nullptr) memory_->wait();

  // The context waits for its work when it is given back, so these must go after it.
  std::vector<Tensor> placed;
  const std::shared_ptr<runtime::Context> context = engine_->borrow_context();
  if (runtime::is_plain(model.ports.outputs)) {
    context->enqueue(arranged, context->stream(), [&](std::size_t index, DType type, const Ints& shape) {
      return placed.emplace_back(output(call, index, type, shape));
    });
    return context->wait();
  }

  // The rank of an output depends on the data.
  const auto download = [&](const Tensor& tensor) { return context->download(tensor); };
  const std::vector<AnyValue> results = runtime::decode_outputs(model, context->run(arranged), download);
  for (std::size_t index = 0; index < results.size(); ++index) {
    const auto* result = std::get_if<Tensor>(&results[index]);
    if (result == nullptr || result->type() == DType::string) {
      fail(ErrorCode::invalid_model, R"(output "{}" is not a tensor of numbers)", engine_->outputs()[index].name);
    }
    const Tensor target = output(call, index, result->type(), result->shape());
    if (target.size() == 0) continue;
    if (target.location().on_host() && result->location().on_host()) {
      std::memcpy(target.data(), result->data(), result->bytes());
    } else {
      ensure(memory_ != nullptr, "the host's provider has a tensor on a GPU");
      memory_->copy(target.data(), result->data(), result->bytes());
    }
  }
}

Tensor Kernel::output(OrtKernelContext* call, std::size_t index, DType type, const Ints& shape) const {
  const std::optional<std::size_t> place = outputs_[index];
  const auto* value =
      place ? get<OrtValue*>(api().KernelContext_GetOutput, call, *place, shape.data(), shape.size()) : nullptr;
  if (value == nullptr) return {type, shape};
  Tensor tensor = tensor_of(value);
  if (tensor.type() != type) {
    fail(ErrorCode::invalid_model, R"(output "{}" is {}, but ONNX Runtime expects {})", engine_->outputs()[index].name,
         name_of(type), name_of(tensor.type()));
  }
  return tensor;
}

}  // namespace ingot::ort
