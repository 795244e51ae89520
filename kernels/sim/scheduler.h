#pragma once

#include <memory>

#include "sim/shuffler.h"

namespace spool::sim {

/// Runs the threads of one block on fibers, each as far as it can go, in a shuffled order.
/// A thread that never waits needs no fiber of its own, so it costs no switch.
class Scheduler {
 public:
  class Client {
   public:
    /// Makes `thread` the running one, at its start and after each wait.
    virtual void enter(int thread) = 0;
    virtual void run_thread() = 0;

    /// All remaining threads wait. The client must wake some.
    virtual void stalled() = 0;

   protected:
    ~Client() = default;
  };

  Scheduler();
  ~Scheduler();

  /// Returns when every thread has ended.
  void run(Client& client, int threads, Shuffler& shuffler);

  /// Suspends the running thread.
  void wait();

  /// The latest thread woken is the first to run.
  void wake(int thread);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace spool::sim
