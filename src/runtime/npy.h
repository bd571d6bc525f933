// NumPy's file format for one array, and its archives of several.
#pragma once

#include <map>
#include <string>

#include <ingot/tensor.h>
#include "base/files.h"

namespace ingot::runtime {

bool is_npy(const Bytes& file);

/// In either order and either byte order. `path` is for messages.
Tensor read_npy(const Bytes& file, const std::string& path);

/// The arrays of a .npz archive, by name.
std::map<std::string, Tensor> read_npz(const Bytes& file, const std::string& path);

/// The format lacks bfloat16 and the coded types, which are written as float32.
void write_npy(FileWriter& file, const Tensor& tensor);

}  // namespace ingot::runtime
