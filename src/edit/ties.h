// What ties a dimension to the size that it had before `--free`.
#pragma once

#include "edit/facts.h"

namespace ingot::edit {

/// Throws if a node holds for the old size alone, or would run at another and may then compute something else.
void refuse_ties(const Survey& known, const Bindings& old_sizes);

}  // namespace ingot::edit
