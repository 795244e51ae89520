#pragma once

// Copies that the tape makes for itself. A checkpointed block does not count them among its ops.

#include "spool/array.h"
#include "spool/watch.h"

namespace spool::autograd {

/// Hides this thread's launches from any checkpointed block for its lifetime.
class UnfilteredLaunches {
 public:
  UnfilteredLaunches() : filter_(exchange_launch_filter(nullptr)) {}
  ~UnfilteredLaunches() { exchange_launch_filter(filter_); }
  UnfilteredLaunches(const UnfilteredLaunches&) = delete;
  UnfilteredLaunches& operator=(const UnfilteredLaunches&) = delete;

 private:
  LaunchFilter* filter_;
};

/// The view with one element along each broadcast axis.
Array collapse_broadcasts(Array array);

/// A row-major copy of `source` on `device`.
Array take_snapshot(const Array& source, Device device);

/// Copies a snapshot into the contiguous `target`, which may be on any device.
void restore_snapshot(const Array& target, const Array& snapshot);

/// Whether `array` has the same bits as `snapshot`, which is on the CPU.
bool matches_snapshot(const Array& array, const Array& snapshot);

}  // namespace spool::autograd
