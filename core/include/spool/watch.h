#pragma once

// Two places to watch launches: as they are queued, and as they run.

#include <chrono>

#include "spool/context.h"
#include "spool/queue.h"

namespace spool {

/// Sees each launch that one thread submits.
class LaunchFilter {
 public:
  /// May change the request. Returns false to drop it.
  virtual bool admit(Request& request) = 0;

 protected:
  ~LaunchFilter() = default;
};

/// Sets this thread's filter, which may be null, and returns the one before.
LaunchFilter* exchange_launch_filter(LaunchFilter* filter);

/// One kernel that ran. A fused one has the origin of the launch that absorbed the others.
struct KernelRun {
  const Launch& launch;
  const Origin& origin;
  Device device;
  std::chrono::steady_clock::time_point start, end;
};

/// While one is set, every thread waits for each of its kernels and reports it.
using KernelObserver = void (*)(const KernelRun&);
void set_kernel_observer(KernelObserver observer);
KernelObserver kernel_observer();

}  // namespace spool
