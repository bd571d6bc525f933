#pragma once

#include <cstddef>
#include <span>
#include <string>

namespace ingot::cli {

/// Writes an ELF object for this kind of machine, with `bytes` as the read-only array `symbol`, aligned to 64.
void write_object_file(const std::string& path, const std::string& symbol, std::span<const std::byte> bytes);

}  // namespace ingot::cli
