#include "workers.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <utility>

namespace spool::parallel {

struct Workers::Board {
  void serve(int worker) {
    std::unique_lock lock(mutex);
    for (;;) {
      posted.wait(lock, [&] { return dismissed || jobs[worker] != nullptr; });
      if (dismissed) return;
      std::shared_ptr<const Job> job = std::move(jobs[worker]);
      lock.unlock();
      std::exception_ptr error;
      try {
        (*job)(worker);
      } catch (...) {
        error = std::current_exception();
      }
      job.reset();
      lock.lock();
      outcomes[worker] = {true, std::move(error)};
      if (all_finished()) finished.notify_one();
    }
  }

  bool all_finished() const { return std::ranges::all_of(outcomes, &Outcome::finished); }

  std::mutex mutex;
  std::condition_variable posted;
  std::condition_variable finished;
  std::vector<std::shared_ptr<const Job>> jobs;
  std::vector<Outcome> outcomes;
  bool dismissed = false;

  // A forked child can neither join nor detach these. They hold the board, so it is never freed.
  std::vector<std::thread> of_the_parent;
};

Workers::Workers(int count) : board_(std::make_shared<Board>()) {
  board_->jobs.resize(count);
  board_->outcomes.resize(count);
  try {
    for (int worker = 0; worker < count; ++worker) {
      threads_.emplace_back([board = board_, worker] { board->serve(worker); });
    }
  } catch (...) {
    dismiss();
    throw;
  }
}

Workers::~Workers() {
  if (alive()) {
    dismiss();
  } else {
    board_->of_the_parent = std::move(threads_);
  }
}

void Workers::dismiss() {
  std::unique_lock lock(board_->mutex);
  board_->dismissed = true;
  for (std::size_t worker = 0; worker < threads_.size(); ++worker) {
    if (!board_->outcomes[worker].finished) threads_[worker].detach();
  }
  lock.unlock();
  board_->posted.notify_all();
  for (std::thread& thread : threads_) {
    if (thread.joinable()) thread.join();
  }
}

void Workers::start(Job job) {
  const auto shared = std::make_shared<const Job>(std::move(job));
  {
    const std::lock_guard lock(board_->mutex);
    std::ranges::fill(board_->jobs, shared);
    std::ranges::fill(board_->outcomes, Outcome{false});
  }
  board_->posted.notify_all();
}

bool Workers::wait_for(Seconds time) {
  std::unique_lock lock(board_->mutex);
  return board_->finished.wait_for(lock, time, [&] { return board_->all_finished(); });
}

std::vector<Workers::Outcome> Workers::take_outcomes() {
  const std::lock_guard lock(board_->mutex);
  std::vector<Outcome> taken;
  for (Outcome& outcome : board_->outcomes) {
    taken.push_back({outcome.finished, std::exchange(outcome.error, nullptr)});
  }
  return taken;
}

}  // namespace spool::parallel
