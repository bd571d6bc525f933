// The files that must not outlive a program that is stopped by a signal.
#pragma once

#include <functional>
#include <string>

namespace ingot {

/// From now on SIGINT, SIGTERM and SIGHUP remove the temporary files and the temporary folders that this empties, and
/// then end the process as they would have. Only for Ingot's own program: a host's signals are the host's.
void remove_temporaries_on_signals();

/// No signal is handled between this and the end of `create`, which must neither allocate nor throw.
void remember_temporary(const std::string& path, const std::function<void()>& create = {});
/// After the file has been renamed or removed.
void forget_temporary(const std::string& path);

}  // namespace ingot
