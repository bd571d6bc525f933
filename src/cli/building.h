// What the verbs that write an engine share.
#pragma once

#include <chrono>
#include <string>

#include "cli/source.h"

namespace ingot::cli {

/// Fails before the slow work if FILE is not a model or the output cannot be written.
void check_paths(const Arguments& arguments);

/// Plans `source` for the device or the targets, and saves it as `path`.
std::shared_ptr<const runtime::Engine> plan_and_save(Source& source, const Arguments& arguments,
                                                     const std::string& path, const Log& log);
/// `start` is when the verb began.
void print_built(const runtime::Engine& engine, const Arguments& arguments,
                 std::chrono::steady_clock::time_point start);

}  // namespace ingot::cli
