// As much of ZIP as NumPy's .npz files use: stored and deflated members, with 64-bit sizes.
#pragma once

#include <string>
#include <vector>

#include "base/files.h"

namespace ingot::runtime {

struct ZipMember {
  std::string name;
  Bytes contents;
};

bool is_zip(const Bytes& file);

/// Verifies the checksums. `path` is for messages.
std::vector<ZipMember> read_zip(const Bytes& file, const std::string& path);

}  // namespace ingot::runtime
