// Conv and ConvTranspose through oneDNN's C API. It adds the bias. Its own ReLU and clip turn NaN into a number, so the
// other Maps follow in a pass of their own.
#include <oneapi/dnnl/dnnl.h>
#include <oneapi/dnnl/dnnl_debug.h>

#include <algorithm>
#include <array>
#include <initializer_list>

#include "backends/cpu/epilogue.h"
#include "backends/cpu/tactics.h"
#include "backends/cpu/threads.h"
#include "backends/cpu/view.h"
#include "base/error.h"

namespace ingot::cpu {
namespace {

void check(dnnl_status_t status) {
  if (status == dnnl_success) return;
  fail(status == dnnl_out_of_memory ? ErrorCode::out_of_memory : ErrorCode::device,
       "oneDNN {} failed ({}); set ONEDNN_VERBOSE=all to see why, or use device \"ref\"", onednn_version(),
       dnnl_status2str(status));
}

template <class T, dnnl_status_t (*kDestroy)(T*)>
class Handle {
 public:
  Handle() = default;
  /// `create(&handle, arguments...)`
  template <class Create, class... Arguments>
  explicit Handle(Create create, Arguments... arguments) {
    T* handle = nullptr;
    check(create(&handle, arguments...));
    handle_.reset(handle);
  }

  T* get() const { return handle_.get(); }

 private:
  struct Destroy {
    void operator()(T* handle) const { kDestroy(handle); }
  };
  std::unique_ptr<T, Destroy> handle_;
};

using Attributes = Handle<dnnl_primitive_attr, dnnl_primitive_attr_destroy>;
using Description = Handle<dnnl_primitive_desc, dnnl_primitive_desc_destroy>;
using Engine = Handle<dnnl_engine, dnnl_engine_destroy>;
using Layout = Handle<dnnl_memory_desc, dnnl_memory_desc_destroy>;
using Memory = Handle<dnnl_memory, dnnl_memory_destroy>;
using Primitive = Handle<dnnl_primitive, dnnl_primitive_destroy>;
using Stream = Handle<dnnl_stream, dnnl_stream_destroy>;

/// oneDNN's functions take arrays of the greatest rank.
std::array<dnnl_dim_t, DNNL_MAX_NDIMS> dims_of(const Ints& values) {
  std::array<dnnl_dim_t, DNNL_MAX_NDIMS> dims{};
  std::copy(values.begin(), values.end(), dims.begin());
  return dims;
}

/// For a dense tensor whose last axis oneDNN counts as its axis `position`.
Layout channels_last(Ints shape, std::size_t position) {
  Ints strides = dense_strides(shape);
  std::rotate(shape.begin() + position, shape.end() - 1, shape.end());
  std::rotate(strides.begin() + position, strides.end() - 1, strides.end());
  return Layout(dnnl_memory_desc_create_with_strides, static_cast<int>(shape.size()), dims_of(shape).data(), dnnl_f32,
                dims_of(strides).data());
}

/// The same sizes, in whatever layout a primitive likes best.
Layout any_layout(const Layout& like) {
  int rank = 0;
  const dnnl_dims_t* dims = nullptr;
  check(dnnl_memory_desc_query(like.get(), dnnl_query_ndims_s32, &rank));
  check(dnnl_memory_desc_query(like.get(), dnnl_query_dims, &dims));
  return Layout(dnnl_memory_desc_create_with_tag, rank, *dims, dnnl_f32, dnnl_format_tag_any);
}

const_dnnl_memory_desc_t layout_of(const Description& description, int argument) {
  return dnnl_primitive_desc_query_md(description.get(), dnnl_query_exec_arg_md, argument);
}

std::int64_t bytes_of(const_dnnl_memory_desc_t layout) {
  return static_cast<std::int64_t>(dnnl_memory_desc_get_size(layout));
}

/// The scratch memory is the caller's, so that threads can share what oneDNN has cached.
Attributes with_own_scratch() {
  Attributes attributes(dnnl_primitive_attr_create);
  check(dnnl_primitive_attr_set_scratchpad_mode(attributes.get(), dnnl_scratchpad_mode_user));
  return attributes;
}

/// A primitive with a memory object for each of its arguments, the last being the scratch memory.
class Operation {
 public:
  Operation(const Engine& engine, const Description& description, std::vector<int> arguments)
      : primitive_(dnnl_primitive_create, description.get()),
        stream_(dnnl_stream_create, engine.get(), dnnl_stream_default_flags),
        scratch_bytes_(bytes_of(layout_of(description, DNNL_ARG_SCRATCHPAD))) {
    arguments.push_back(DNNL_ARG_SCRATCHPAD);
    for (const int argument : arguments) {
      memories_.emplace_back(dnnl_memory_create, layout_of(description, argument), engine.get(), nullptr);
      arguments_.push_back({argument, memories_.back().get()});
    }
  }

  std::int64_t scratch_bytes() const { return scratch_bytes_; }

  void run(std::initializer_list<const void*> addresses) const {
    auto memory = memories_.begin();
    for (const void* address : addresses)
      check(dnnl_memory_set_data_handle((memory++)->get(), const_cast<void*>(address)));
    check(dnnl_primitive_execute(primitive_.get(), stream_.get(), static_cast<int>(arguments_.size()),
                                 arguments_.data()));
    check(dnnl_stream_wait(stream_.get()));
  }

 private:
  Primitive primitive_;
  Stream stream_;
  std::int64_t scratch_bytes_;
  std::vector<Memory> memories_;
  std::vector<dnnl_exec_arg_t> arguments_;
};

Operation make_reorder(const Engine& engine, const_dnnl_memory_desc_t from, const_dnnl_memory_desc_t to) {
  const Description description(dnnl_reorder_primitive_desc_create, from, engine.get(), to, engine.get(),
                                with_own_scratch().get());
  return {engine, description, {DNNL_ARG_FROM, DNNL_ARG_TO}};
}

/// [out, window..., in / groups], which oneDNN counts as [groups, out / groups, in / groups, window...].
Layout filter_layout(const ir::Node& node, const Bindings& bindings) {
  const auto* conv = node.as<ir::op::Conv>();
  const std::int64_t groups = conv != nullptr ? conv->groups : node.as<ir::op::ConvTranspose>()->groups;
  Ints shape = evaluate(node.inputs[1].shape(), bindings);
  if (groups == 1) return channels_last(shape, 1);
  shape.front() /= groups;
  shape.insert(shape.begin(), groups);
  return channels_last(shape, 2);
}

Description describe(const Engine& engine, const ir::Node& node, const Bindings& bindings, bool has_bias) {
  const auto* conv = node.as<ir::op::Conv>();
  const ir::Window& window = conv != nullptr ? conv->window : node.as<ir::op::ConvTranspose>()->window;
  Ints gaps = window.dilations;
  for (std::int64_t& gap : gaps) --gap;
  const Ints result = evaluate(node.result().shape(), bindings);
  const Layout bias = has_bias ? channels_last({result.back()}, 0) : Layout();
  return Description(
      conv != nullptr ? dnnl_convolution_forward_primitive_desc_create
                      : dnnl_deconvolution_forward_primitive_desc_create,
      engine.get(), dnnl_forward_inference, conv != nullptr ? dnnl_convolution_direct : dnnl_deconvolution_direct,
      channels_last(evaluate(node.inputs[0].shape(), bindings), 1).get(),
      any_layout(filter_layout(node, bindings)).get(), bias.get(), channels_last(result, 1).get(),
      dims_of(window.strides).data(), dims_of(gaps).data(), dims_of(evaluate(window.before, bindings)).data(),
      dims_of(evaluate(window.after, bindings)).data(), with_own_scratch().get());
}

class OneDnnLaunch final : public CpuLaunch {
 public:
  /// `given` is the layout in which the filters arrive.
  OneDnnLaunch(const plan::Region& region, const Machine& machine, const Bindings& bindings, const Engine& engine,
               const Layout& given)
      : threads_(machine.threads),
        epilogue_(region, machine.kernels, bindings, Epilogue::Head::bias),
        input_(view_of(region, region.anchor->inputs[0], bindings).address),
        filters_(view_of(region, region.anchor->inputs[1], bindings).address),
        shape_(evaluate(region.anchor->result().shape(), bindings)),
        description_(describe(engine, *region.anchor, bindings, epilogue_.has_bias())),
        convolution_(engine, description_, {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS, DNNL_ARG_DST}) {
    const auto* wanted = layout_of(description_, DNNL_ARG_WEIGHTS);
    if (dnnl_memory_desc_equal(given.get(), wanted) == 0) {
      reorder_ = make_reorder(engine, given.get(), wanted);
      reordered_ = reserve<std::byte>(bytes_of(wanted));
    }
    scratch_ = reserve<std::byte>(std::max(convolution_.scratch_bytes(), reorder_ ? reorder_->scratch_bytes() : 0));
  }

  void run(const plan::Buffers& buffers) const override {
    with_threads(threads_, [this, &buffers] {
      if (reorder_) reorder_->run({filters_.in(buffers), reordered_.in(buffers), scratch_.in(buffers)});
      convolution_.run({input_.in(buffers), reorder_ ? reordered_.in(buffers) : filters_.in<float>(buffers),
                        epilogue_.bias(buffers), buffers.results.front(), scratch_.in(buffers)});
    });
    if (!epilogue_.has_rest()) return;
    const std::int64_t channels = shape_.back();
    for_each_range(threads_, element_count(shape_) / channels, channels,
                   [&](std::int64_t begin, std::int64_t end, int) {
                     epilogue_.finish(buffers, {.row = begin, .rows = end - begin, .channels = channels});
                   });
  }

 private:
  int threads_;
  Epilogue epilogue_;
  Address input_;
  Address filters_;
  Ints shape_;
  Description description_;
  Operation convolution_;
  std::optional<Operation> reorder_;
  Scratch reordered_;
  Scratch scratch_;
};

/// Weights are packed as oneDNN wants them at the usual sizes. At sizes where it wants another layout, each run
/// reorders them.
class OneDnnTactic final : public plan::Tactic {
 public:
  OneDnnTactic(const plan::Region& region, const Machine& machine)
      : region_(region),
        machine_(machine),
        engine_(dnnl_engine_create, dnnl_cpu, 0),
        packed_operand_(packable_operand(region, region.anchor->inputs[1])) {
    const Ints result = usual(region.anchor->result().shape());
    if (*std::min_element(result.begin(), result.end()) < 1) packed_operand_.reset();  // oneDNN cannot be asked.
    if (!packed_operand_) return;
    with_threads(machine.threads, [&] {
      const Description description = describe(engine_, *region.anchor, region.usual_bindings(), false);
      packed_ = Layout(dnnl_memory_desc_clone, layout_of(description, DNNL_ARG_WEIGHTS));
    });
  }

  Tensor pack(std::size_t operand, const Tensor& weight) const override {
    if (operand != packed_operand_) return weight;
    Tensor packed(DType::uint8, {bytes_of(packed_.get())});
    with_threads(1, [&] {
      const Operation reorder = make_reorder(engine_, filter_layout(*region_.anchor, {}).get(), packed_.get());
      reorder.run({weight.data(), packed.data(), Tensor(DType::uint8, {reorder.scratch_bytes()}).data()});
    });
    return packed;
  }

  std::unique_ptr<plan::Launch> bind(const Bindings& bindings) const override {
    const Layout plain = filter_layout(*region_.anchor, bindings);
    std::unique_ptr<plan::Launch> launch;
    with_threads(machine_.threads, [&] {
      launch = std::make_unique<OneDnnLaunch>(region_, machine_, bindings, engine_, packed_operand_ ? packed_ : plain);
    });
    return launch;
  }

 private:
  const plan::Region& region_;
  const Machine& machine_;
  Engine engine_;
  std::optional<std::size_t> packed_operand_;
  Layout packed_;
};

}  // namespace

TacticPointer make_onednn(const plan::Region& region, const Machine& machine) {
  return std::make_unique<OneDnnTactic>(region, machine);
}

std::string onednn_version() {
  const dnnl_version_t* version = dnnl_version();
  return fmt::format("{}.{}.{}", version->major, version->minor, version->patch);
}

}  // namespace ingot::cpu
