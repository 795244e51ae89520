#pragma once

#include <atomic>
#include <exception>

#include "spool/context.h"

namespace spool {

/// The first error of one flush. Its queue and the storages that it left without values share it,
/// so that whichever is used first throws the error, and only that one.
struct Failure {
  std::exception_ptr error;
  Origin origin;          ///< Of the launch that failed.
  bool is_fault = false;  ///< A kernel met a bad value, as opposed to not starting.
  std::atomic<bool> is_reported = false;

  void throw_if_unreported() {
    if (!is_reported.exchange(true)) std::rethrow_exception(error);
  }
};

}  // namespace spool
