#pragma once

#include <unistd.h>

#include <exception>
#include <functional>
#include <memory>
#include <thread>
#include <vector>

#include "communicator.h"

namespace spool::parallel {

/// Threads that last, and run one job together.
class Workers {
 public:
  using Job = std::function<void(int worker)>;

  struct Outcome {
    bool finished = true;
    std::exception_ptr error;
  };

  explicit Workers(int count);

  /// Leaves a worker that is stuck in a job to end by itself.
  ~Workers();
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;

  /// The job must own all that it uses, since a stalled worker outlives the call.
  void start(Job job);

  /// The threads do not exist in a forked child.
  bool alive() const { return process_ == getpid(); }

  /// Whether all have finished.
  bool wait_for(Seconds time);
  std::vector<Outcome> take_outcomes();

 private:
  struct Board;
  void dismiss();

  pid_t process_ = getpid();
  std::shared_ptr<Board> board_;
  std::vector<std::thread> threads_;
};

}  // namespace spool::parallel
