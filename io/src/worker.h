#pragma once

#include <unistd.h>

#include <condition_variable>
#include <deque>
#include <future>
#include <mutex>
#include <thread>

#include "spool/io/loader.h"

namespace spool::io {

/// A thread that makes batches in the order asked. Destroying it drops those not yet begun.
class Worker {
 public:
  std::future<Batch> post(std::function<Batch()> make) {
    const std::lock_guard lock(mutex_);
    wake_.notify_one();
    return tasks_.emplace_back(std::move(make)).get_future();
  }

  /// Whether this is a forked child, in which the thread does not exist.
  bool lost() const { return getpid() != process_; }

 private:
  void run(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (wake_.wait(lock, stop, [&] { return !tasks_.empty(); }) && !stop.stop_requested()) {
      std::packaged_task<Batch()> task = std::move(tasks_.front());
      tasks_.pop_front();
      lock.unlock();
      task();
      lock.lock();
    }
  }

  pid_t process_ = getpid();
  std::mutex mutex_;
  std::condition_variable_any wake_;
  std::deque<std::packaged_task<Batch()>> tasks_;
  std::jthread thread_{[this](const std::stop_token& stop) { run(stop); }};
};

/// To join a lost worker would hang, so it is left as it is.
struct StopWorker {
  void operator()(Worker* worker) const {
    if (!worker->lost()) delete worker;
  }
};
using OwnedWorker = std::unique_ptr<Worker, StopWorker>;

}  // namespace spool::io
