// What the files of the C ABI share.
#pragma once

#include <functional>
#include <memory>

#include <ingot/ingot_c.h>
#include "base/error.h"
#include "runtime/engine.h"

struct ingot_engine {
  std::shared_ptr<const ingot::runtime::Engine> engine;
};

namespace ingot::runtime {

/// Turns whatever `body` throws into a status and this thread's last error.
ingot_status guarded(const std::function<void()>& body) noexcept;

template <class T>
T* given(T* pointer, const char* name) {
  if (pointer == nullptr) fail(ErrorCode::invalid_argument, "`{}` is NULL", name);
  return pointer;
}

/// Stores a new object in `*result`, or null if `make` fails.
template <class T, class Make>
ingot_status create(T** result, const Make& make) {
  return guarded([&] {
    *given(result, "the place for the result") = nullptr;
    *result = new T(make());
  });
}

/// Throws unless it is one tensor of numbers with a fixed rank.
void require_plain(const TensorInfo& info);

}  // namespace ingot::runtime
