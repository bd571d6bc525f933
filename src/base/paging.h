// Keeps the weights of a heavy model in files, so that building it holds little more in memory than the engine needs.
#pragma once

#include <cstddef>

#include <ingot/tensor.h>
#include "base/files.h"

namespace ingot {

inline constexpr std::size_t kHeavyModelBytes = std::size_t{1} << 29;

/// A read-only mapping of an open file, or no owner and `errno` set.
Bytes map_descriptor(int descriptor, std::size_t size);

/// Gives back the memory behind bytes that `map_descriptor` made. They stay readable. Any other bytes are left alone.
void release_spent_pages(const void* start, std::size_t size);
/// The same for bytes that may be read again soon, and so only if much is mapped.
void release_pages(const void* start, std::size_t size);

/// The same elements in a nameless file under TMPDIR or /var/tmp; `tensor` itself if it is small or that fails.
Tensor moved_to_disk(const Tensor& tensor);

/// The same elements, in a form that no change to a named file can reach.
Tensor detached(const Tensor& tensor, bool prefers_disk = false);

}  // namespace ingot
