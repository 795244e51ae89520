#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <mutex>

namespace spool::sim {

class Timeline;

/// The moment at which a timeline has done `tasks` tasks.
struct Moment {
  Timeline* timeline = nullptr;
  std::uint64_t tasks = 0;
};

/// For each timeline, how many of its tasks are certain to be done.
using Knowledge = std::map<const Timeline*, std::uint64_t>;

/// A stream's tasks. None runs until something waits for it, and then on the thread that waits.
class Timeline {
 public:
  /// The task will run after all earlier ones, and after `after`.
  Moment add(std::function<void()> task, Moment after = {});

  Moment end() { return {this, added_}; }
  bool has_done(std::uint64_t tasks) const { return done_ >= tasks; }
  void run_until(std::uint64_t tasks);

  /// Runs old tasks if very many are waiting, as a real queue makes the host wait.
  void limit_backlog();

 private:
  struct Task {
    std::function<void()> run;
    Moment after;
  };

  std::mutex queue_mutex_;
  std::mutex running_mutex_;
  std::deque<Task> tasks_;
  std::atomic<std::uint64_t> added_ = 0;
  std::atomic<std::uint64_t> done_ = 0;
};

}  // namespace spool::sim
