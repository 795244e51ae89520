#include "sim/timeline.h"

namespace spool::sim {

Moment Timeline::add(std::function<void()> task, Moment after) {
  const std::lock_guard lock(queue_mutex_);
  tasks_.push_back({std::move(task), after});
  return {this, ++added_};
}

void Timeline::run_until(std::uint64_t tasks) {
  while (!has_done(tasks)) {
    std::unique_lock running(running_mutex_);
    if (has_done(tasks)) return;
    std::unique_lock queue(queue_mutex_);
    const Moment after = tasks_.front().after;
    if (after.timeline != nullptr && !after.timeline->has_done(after.tasks)) {
      // With no lock held, two threads that each need the other's timeline cannot deadlock.
      queue.unlock();
      running.unlock();
      after.timeline->run_until(after.tasks);
      continue;
    }
    const Task task = std::move(tasks_.front());
    tasks_.pop_front();
    queue.unlock();
    if (task.run) task.run();
    ++done_;
  }
}

void Timeline::limit_backlog() {
  constexpr std::uint64_t most_waiting = 1024;
  const std::uint64_t added = added_;
  if (added > most_waiting) run_until(added - most_waiting);
}

}  // namespace spool::sim
