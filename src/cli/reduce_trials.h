#pragma once

#include <set>
#include <string>

#include "cli/verbs.h"
#include "edit/reduce.h"

namespace ingot::cli {

/// Runs `verify`, or the command of --command, on candidates. Each run is a process of its own, so that a crash is a
/// failure like any other, and a fault on a GPU ends with it.
class Trials {
 public:
  /// Works in a folder inside that of -o, which it removes at its end.
  explicit Trials(const Arguments& arguments);
  Trials(const Trials&) = delete;
  Trials& operator=(const Trials&) = delete;
  ~Trials();

  /// The exit status; for a signal, its number and 128.
  int run(const edit::Candidate& candidate);
  /// What the last run printed.
  std::string printed() const;
  /// Moves the files of the last run to the folder of -o, in place of those that were moved there before.
  void keep();

  std::size_t count() const { return count_; }

 private:
  /// A path that starts with the folder's, and that a signal removes.
  std::string temporary(const std::string& name);
  [[noreturn]] void become_check(const edit::Shapes& shapes) const;

  const Arguments& arguments_;
  std::string folder_;
  std::set<std::string> temporaries_;
  std::vector<std::string> kept_;
  std::size_t count_ = 0;
};

}  // namespace ingot::cli
