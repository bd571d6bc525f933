// Building and loading, as the C++ API and the C ABI both do them.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "runtime/engine.h"

namespace ingot::runtime {

/// `path` is empty for bytes that came from memory. The engine may refer to `file`.
std::shared_ptr<const Engine> build_engine(const Bytes& file, const std::string& path, const BuildOptions& options);
std::shared_ptr<const Engine> load_engine(const Bytes& file, const std::string& path, const LoadOptions& options);

/// Aligned as an engine's file is when it is mapped.
Bytes copy_of(std::span<const std::byte> bytes);

}  // namespace ingot::runtime
