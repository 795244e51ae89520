#pragma once

#include <condition_variable>
#include <functional>
#include <future>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

namespace spool::test {

/// A second thread, whose queues persist between jobs.
class Worker {
 public:
  Worker() : thread_([this] { run_jobs(); }) {}
  ~Worker() {
    post_job({});
    thread_.join();
  }
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

  /// Waits for `function`, and throws what it throws.
  void run(const std::function<void()>& function) {
    Job job(function);
    std::future<void> result = job.get_future();
    post_job(std::move(job));
    result.get();
  }

 private:
  using Job = std::packaged_task<void()>;  ///< An empty one ends the thread.

  void post_job(Job job) {
    const std::lock_guard lock(mutex_);
    job_ = std::move(job);
    job_posted_.notify_one();
  }

  Job wait_for_job() {
    std::unique_lock lock(mutex_);
    job_posted_.wait(lock, [this] { return job_.has_value(); });
    return std::exchange(job_, std::nullopt).value_or(Job());
  }

  void run_jobs() {
    for (Job job = wait_for_job(); job.valid(); job = wait_for_job()) job();
  }

  std::mutex mutex_;
  std::condition_variable job_posted_;
  std::optional<Job> job_;
  std::thread thread_;
};

}  // namespace spool::test
