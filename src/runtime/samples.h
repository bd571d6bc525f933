#pragma once

#include <vector>

#include <ingot/ingot.h>
#include "ir/runner.h"
#include "runtime/engine_file.h"

namespace ingot::runtime {

/// Those of `options.calibration` and `options.calibration_path`, as inputs of `imported.graph`, whose states are not
/// yet apart. A state that a sample leaves out is zeros, as at the start. Throws `invalid_argument`, with the sample's
/// name, for one that is empty, misshapen or not finite.
std::vector<ir::Sample> read_samples(const PortableModel& imported, const std::vector<passes::Feedback>& states,
                                     const BuildOptions& options, const Log& log);

}  // namespace ingot::runtime
