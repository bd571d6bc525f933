// The one pool of threads is OpenMP's, which oneDNN shares. Each calling thread has a team of its own.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>

namespace ingot::cpu {

/// Calls `work` where it is safe to start OpenMP teams, with `threads` as their default size.
void with_threads(int threads, const std::function<void()>& work);

/// Calls `step` with 0 to `count - 1` in order. Each may call `with_threads` and `for_each_task`.
void run_steps(std::size_t count, const std::function<void(std::size_t)>& step);

using TaskFunction = std::function<void(std::int64_t task, int thread)>;

void run_tasks(int threads, std::int64_t count, const TaskFunction& body);

/// Calls `body(task, thread)`, which must not throw, for each task.
template <class Body>
void for_each_task(int threads, std::int64_t count, const Body& body) {
  run_tasks(threads, count, std::cref(body));  // A reference fits in a std::function with no allocation.
}

/// Calls `body(begin, end, thread)` on ranges that cover `count` items, each of about `item_elements` elements.
template <class Body>
void for_each_range(int threads, std::int64_t count, std::int64_t item_elements, const Body& body) {
  constexpr std::int64_t kElementsWorthATask = 16384;
  constexpr std::int64_t kTasksPerThread = 4;  // So that one slow thread does not hold up the rest.
  const std::int64_t worth = std::max<std::int64_t>(count * item_elements / kElementsWorthATask, 1);
  const std::int64_t even = worth < threads ? worth : std::min(worth / threads, kTasksPerThread) * threads;
  const std::int64_t tasks = std::min(count, even);
  for_each_task(threads, tasks,
                [&](std::int64_t task, int thread) { body(count * task / tasks, count * (task + 1) / tasks, thread); });
}

}  // namespace ingot::cpu
