#include "base/temporaries.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <list>

namespace ingot {
namespace {

constexpr std::array kSignals{SIGINT, SIGTERM, SIGHUP};

// NOLINTBEGIN(cppcoreguidelines-avoid-non-const-global-variables): a signal's handler can reach nothing else
std::atomic<std::list<std::string>*> paths = nullptr;  // Null in a host program.
std::atomic_flag is_locked;
// NOLINTEND(cppcoreguidelines-avoid-non-const-global-variables)

sigset_t stopping_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : kSignals) sigaddset(&signals, number);
  return signals;
}

void take_lock() {
  while (is_locked.test_and_set()) {
  }
}

/// The handler waits for it too. So its holder takes no signal, and calls no allocator, whose own lock the thread in
/// the handler may hold.
class Lock {
 public:
  Lock() {
    const sigset_t signals = stopping_signals();
    pthread_sigmask(SIG_BLOCK, &signals, &mask_);
    take_lock();
  }
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
  ~Lock() {
    is_locked.clear();
    pthread_sigmask(SIG_SETMASK, &mask_, nullptr);
  }

 private:
  sigset_t mask_{};
};

// Dying by the signal, and not with a status, is what tells a shell to stop its script too.
void stop(int number) {
  take_lock();
  for (const std::string& path : *paths) unlink(path.c_str());
  for (const std::string& path : *paths) rmdir(path.c_str());
  std::signal(number, SIG_DFL);
  std::raise(number);
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, number);
  pthread_sigmask(SIG_UNBLOCK, &only, nullptr);
  _exit(128 + number);  // The first process of a container survives its own signal.
}

}  // namespace

void remove_temporaries_on_signals() {
  if (paths != nullptr) return;
  paths = new std::list<std::string>;
  struct sigaction action{};
  action.sa_handler = stop;
  action.sa_mask = stopping_signals();
  for (const int number : kSignals) {
    // Under nohup, or in the background of a script, it is ignored and must stay so.
    struct sigaction inherited{};
    if (sigaction(number, nullptr, &inherited) == 0 && inherited.sa_handler != SIG_IGN) {
      sigaction(number, &action, nullptr);
    }
  }
}

void remember_temporary(const std::string& path, const std::function<void()>& create) {
  if (paths == nullptr) return create ? create() : void();
  std::list<std::string> added{path};
  const Lock lock;
  paths.load()->splice(paths.load()->end(), added);
  if (create) create();
}

void forget_temporary(const std::string& path) {
  if (paths == nullptr) return;
  std::list<std::string>& known = *paths;
  std::list<std::string> removed;
  const Lock lock;
  if (const auto found = std::find(known.begin(), known.end(), path); found != known.end()) {
    removed.splice(removed.end(), known, found);
  }
}

}  // namespace ingot
