#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <source_location>
#include <string>
#include <vector>

#include "spool/context.h"
#include "spool/device.h"

namespace spool {

/// Times the kernels that all threads run from its construction until stop(), as they are after
/// fusion. Each is waited for, so on a GPU its time includes the launch. One may run at a time.
class Profiler {
 public:
  /// The first this many are kept as events. The tables count them all.
  static constexpr std::size_t most_events = 1'000'000;

  struct Event {
    const char* kernel;  ///< As "conv" or "map<Mul Add>".
    Origin origin;       ///< For a fused kernel, that of the launch that absorbed the others.
    Device device;
    int thread;       ///< Numbered in the order in which they appear.
    double start_us;  ///< Since the profiler was made.
    double duration_us;
  };

  /// One line of a table.
  struct Total {
    std::string name;
    std::int64_t kernels = 0;
    double forward_us = 0;  ///< All that is not backward, so an optimizer's step too.
    double backward_us = 0;
  };

  explicit Profiler(std::source_location where = std::source_location::current());
  ~Profiler();
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;

  /// Runs what this thread has queued, and ends the recording. The calls below do it too.
  void stop();

  const std::vector<Event>& events();

  /// Slowest first. A module's line leaves out its children.
  std::vector<Total> by_op();
  std::vector<Total> by_module();

  /// Both of those as text, and how much of the elapsed time was in kernels.
  std::string table();

  /// JSON for chrome://tracing or Perfetto.
  std::string chrome_trace();

 private:
  struct Recording;
  std::unique_ptr<Recording> recording_;
};

}  // namespace spool
