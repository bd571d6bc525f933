#pragma once

#include <memory>
#include <string>

#include "base/log.h"
#include "plan/store.h"
#include "runtime/cache_folder.h"
#include "runtime/engine_file.h"

namespace ingot::runtime {

/// The store of one engine. It looks in what it was given, then in `known`, then in the cache folder, to which it also
/// writes. A folder that cannot be written costs one warning, and a damaged entry is a miss.
std::shared_ptr<plan::Store> open_store(StoredEntries known, Log log);

/// One that has `known` alone, and throws `device` where the other would miss.
std::shared_ptr<plan::Store> open_strict_store(StoredEntries known);

}  // namespace ingot::runtime
