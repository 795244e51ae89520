#include "process_exit.h"

#include <unistd.h>

#include <atomic>

namespace spool {
namespace {

constinit std::atomic<bool> exit_begun = false;

struct ExitDetector {
  ~ExitDetector() {
    if (is_main_thread()) exit_begun = true;
  }
};

// exit() destroys thread_local objects first. An atexit handler would run only after the
// destructors of the static objects that were constructed later.
[[gnu::constructor]] void install_exit_detector() { thread_local const ExitDetector detector; }

}  // namespace

bool is_main_thread() { return gettid() == getpid(); }
bool has_exit_begun() { return exit_begun; }

}  // namespace spool
