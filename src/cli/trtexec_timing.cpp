#include "cli/trtexec_timing.h"

#include <algorithm>
#include <chrono>
#include <deque>
#include <future>
#include <list>
#include <thread>

#include "cli/console.h"
#include "runtime/context.h"
#include "runtime/report.h"

namespace ingot::cli::trt {
namespace {

using Clock = std::chrono::steady_clock;
using Milliseconds = std::chrono::duration<double, std::milli>;

constexpr std::size_t kMostProfilePasses = 10;
constexpr double kProfileMilliseconds = 1000;

double since(Clock::time_point origin) { return Milliseconds(Clock::now() - origin).count(); }

/// Tensors that have a copy on each side. The host's are pinned, as trtexec's are.
struct Mirrored {
  std::vector<Tensor> host;
  std::vector<Tensor> device;
};

/// A context with buffers of its own. Each part of a query ends before the next starts, so that the copies, which have
/// another queue, need no other ordering.
class Stream {
 public:
  Stream(const runtime::Engine& engine, const std::vector<Tensor>& inputs, const Flags& flags)
      : flags_(flags),
        has_transfers_(!flags.no_data_transfers && !engine.device().location.on_host()),
        copier_(engine.plan().backends.front()->make_queue()),
        context_(engine.borrow_context()),
        inputs_(mirrored(inputs)),
        outputs_(mirrored(context_->run(inputs))) {
    // The first run with these buffers prepares what later ones replay.
    query(Clock::now());
  }

  Trace measure(Clock::time_point origin) {
    Trace trace;
    for (; since(origin) < flags_.warm_up_ms; ++trace.warm_ups) query(origin);
    // A vector would stall the measurement each time that it grew, and there may be millions.
    std::deque<Query> queries = {query(origin)};
    while (queries.size() < flags_.iterations ||
           queries.back().to_host.end() - queries.front().to_device.start < 1e3 * flags_.duration_s) {
      if (flags_.idle_ms > 0) std::this_thread::sleep_for(Milliseconds(flags_.idle_ms));
      queries.push_back(query(origin));
    }
    trace.queries.assign(queries.begin(), queries.end());
    context_->wait();
    if (!has_transfers_) copy(outputs_.host, outputs_.device);
    trace.outputs = outputs_.host;
    return trace;
  }

 private:
  Mirrored mirrored(const std::vector<Tensor>& tensors) {
    Mirrored copies;
    for (const Tensor& tensor : tensors) {
      const plan::Memory pinned = copier_->allocate_shared(std::max<std::size_t>(tensor.bytes(), 1));
      std::copy_n(tensor.data<std::byte>(), tensor.bytes(), static_cast<std::byte*>(pinned.get()));
      copies.host.emplace_back(tensor.type(), tensor.shape(), pinned.get(), Location{}, pinned);
      copies.device.push_back(context_->upload(tensor));
    }
    return copies;
  }

  /// Waits, and returns the milliseconds.
  double copy(const std::vector<Tensor>& targets, const std::vector<Tensor>& sources) {
    const auto copy_all = [&] {
      for (std::size_t i = 0; i < targets.size(); ++i)
        copier_->copy(targets[i].data(), sources[i].data(), sources[i].bytes());
    };
    return copier_->time(copy_all, /*cold=*/false) / 1e3;
  }

  // With state, every query is the first step, as in `bench`.
  Query query(Clock::time_point origin) {
    Query times;
    context_->reset();
    times.to_device.start = since(origin);
    if (has_transfers_) times.to_device.length = copy(inputs_.device, inputs_.host);
    const auto enqueue = [&] {
      times.enqueue.start = since(origin);
      context_->enqueue(inputs_.device, outputs_.device, context_->stream());
      times.enqueue.length = since(origin) - times.enqueue.start;
    };
    times.compute.start = since(origin);
    times.compute.length = context_->time(enqueue) / 1e3;
    times.to_host.start = since(origin);
    if (has_transfers_) times.to_host.length = copy(outputs_.host, outputs_.device);
    return times;
  }

  const Flags& flags_;
  bool has_transfers_;
  std::unique_ptr<plan::Queue> copier_;
  std::shared_ptr<runtime::Context> context_;
  Mirrored inputs_;
  Mirrored outputs_;
};

std::string layer_name(const plan::Step& step, const ir::Graph& graph) {
  std::vector<std::string> names;
  for (const ir::SourceNode& node : runtime::nodes_of(step, graph))
    names.push_back(node.name.empty() ? node.type : node.name);
  return names.empty() ? std::string(step.kernel->tactic_name()) : joined(names, " + ");
}

}  // namespace

Trace time_queries(const runtime::Engine& engine, const std::vector<Tensor>& inputs, const Flags& flags) {
  Stream first(engine, inputs, flags);
  std::list<Stream> others;
  while (others.size() + 1 < flags.streams) others.emplace_back(engine, inputs, flags);

  const Clock::time_point origin = Clock::now();
  std::list<std::future<Trace>> running;
  for (Stream& stream : others) running.push_back(std::async(std::launch::async, &Stream::measure, &stream, origin));
  Trace trace = first.measure(origin);
  for (std::future<Trace>& each : running) {
    const Trace other = each.get();
    trace.warm_ups += other.warm_ups;
    trace.queries.insert(trace.queries.end(), other.queries.begin(), other.queries.end());
  }
  std::ranges::sort(trace.queries, {}, [](const Query& query) { return query.to_device.start; });
  return trace;
}

Profile profile_layers(const runtime::Engine& engine, const std::vector<Tensor>& inputs) {
  const auto context = engine.borrow_context();
  Profile profile;
  std::map<const plan::Step*, std::size_t> places;
  const Clock::time_point start = Clock::now();
  do {
    double& total = profile.total.times.emplace_back();
    for (const runtime::LaunchTime& launch : context->profile(inputs)) {
      const auto [place, is_new] = places.emplace(launch.step, profile.layers.size());
      if (is_new) profile.layers.push_back({.name = layer_name(*launch.step, engine.model().graph)});
      total += profile.layers[place->second].times.emplace_back(launch.microseconds / 1e3);
    }
  } while (profile.total.times.size() < kMostProfilePasses && since(start) < kProfileMilliseconds);
  return profile;
}

}  // namespace ingot::cli::trt
