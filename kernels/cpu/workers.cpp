#include "cpu/workers.h"

#include <hwy/cache_control.h>
#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>

#include "cpu/pages.h"
#include "spool/runtime.h"

namespace spool::cpu {
namespace {

constinit thread_local bool works_alone = false;

constexpr std::size_t thread_scratch_bytes = std::size_t{2} << 20;

// A pthread key is destroyed after every thread_local, whose destructors may still run kernels.
pthread_key_t scratch_key() {
  static const pthread_key_t key = [] {
    pthread_key_t made{};
    pthread_key_create(&made, std::free);
    return made;
  }();
  return key;
}

using ScratchBlock = std::unique_ptr<void, decltype(&std::free)>;

ScratchBlock new_scratch() {
  ScratchBlock block(allocate_pages(thread_scratch_bytes), std::free);
  if (block == nullptr) throw std::bad_alloc();
  return block;
}

void* thread_scratch() {
  if (pthread_getspecific(scratch_key()) == nullptr) {
    pthread_setspecific(scratch_key(), new_scratch().release());
  }
  return pthread_getspecific(scratch_key());
}

/// Spins, then lets a thread that shares the core run. Returns whether it is `done`.
template <class Done>
bool wait_for(Done done, int spins) {
  for (; spins > 0; --spins) {
    if (done()) return true;
    hwy::Pause();
  }
  std::this_thread::yield();
  return false;
}

/// Moves this thread off `core`, if it is there and may run elsewhere. The system often wakes a
/// thread on its waker's core, and can take a second to part two that never sleep.
void step_aside(int core) {
  cpu_set_t allowed;
  if (core < 0 || sched_getcpu() != core || sched_getaffinity(0, sizeof(allowed), &allowed) != 0)
    return;
  cpu_set_t others = allowed;
  CPU_CLR(core, &others);
  if (CPU_COUNT(&others) == 0) return;
  sched_setaffinity(0, sizeof(others), &others);
  sched_setaffinity(0, sizeof(allowed), &allowed);
}

/// A thread that is offered one part at a time. An offer that it has not taken can be withdrawn,
/// so nobody waits for a worker that is asleep or has lost its core.
class alignas(128) Worker {
 public:
  explicit Worker(int part) : part_(part) {
    // Its scratch is made here, where a failure can be caught.
    std::thread([this, scratch = new_scratch()] {
      pthread_setspecific(scratch_key(), scratch.get());
      serve();
    }).detach();
  }

  void offer(const Job& job) {
    job_ = job;
    callers_core_.store(sched_getcpu(), std::memory_order_relaxed);
    if (state_.exchange(Offered) == Asleep) state_.notify_one();
  }

  /// Returns once the offered part is done, by the worker or by the caller.
  void finish() {
    if (state_.load(std::memory_order_acquire) == Offered && change(Offered, Idle)) {
      return job_.run(job_, part_);
    }
    // To yield soon would give another process a whole time slice at every kernel.
    const auto done = [this] { return state_.load(std::memory_order_acquire) != Taken; };
    while (!wait_for(done, 1 << 16)) {
    }
  }

 private:
  enum State : int { Idle, Offered, Taken, Asleep };

  bool change(State from, State to) { return state_.compare_exchange_strong(from, to); }

  [[noreturn]] void serve() {
    using Clock = std::chrono::steady_clock;
    // Longer than the host's share of a small step, so a training loop never pays for a wake-up.
    constexpr auto patience = std::chrono::microseconds(500);
    const auto take = [this] {
      return state_.load(std::memory_order_relaxed) == Offered && change(Offered, Taken);
    };
    for (;;) {
      auto idle_since = Clock::now();
      for (;;) {
        step_aside(callers_core_.load(std::memory_order_relaxed));
        if (wait_for(take, 1 << 11)) break;
        if (Clock::now() - idle_since < patience || !change(Idle, Asleep)) continue;
        state_.wait(Asleep);
        idle_since = Clock::now();
      }
      // What the closure refers to is in the caller's cache. These fetches overlap.
      for (const void* word : job_.words) __builtin_prefetch(word);
      job_.run(job_, part_);
      state_.store(Idle, std::memory_order_release);
    }
  }

  std::atomic<State> state_ = Idle;
  std::atomic<int> callers_core_ = -1;
  Job job_;
  int part_;
};

struct Crew {
  std::mutex in_use;
  std::deque<Worker> workers;

  /// How many of `wanted` workers there are. A system that refuses threads or memory gets fewer.
  int hire(int wanted) {
    try {
      while (std::ssize(workers) < wanted) workers.emplace_back(std::ssize(workers) + 1);
    } catch (const std::exception&) {
      return static_cast<int>(workers.size());
    }
    return wanted;
  }
};

}  // namespace

int parts_for(double cycles, Index most) {
  constexpr double least_cycles_in_a_part = 4000;
  const double limit = static_cast<double>(std::min<Index>(most, get_num_threads()));
  return static_cast<int>(std::max(1.0, std::min(cycles / least_cycles_in_a_part, limit)));
}

WorkAlone::WorkAlone(bool alone) : before_(works_alone) { works_alone = alone; }
WorkAlone::~WorkAlone() { works_alone = before_; }
bool WorkAlone::now() { return works_alone; }

void run_parts(int parts, const Job& job) {
  static Crew& crew = *new Crew;  // Its threads outlive static objects.

  // If another thread has the crew, the cores are busy already.
  std::unique_lock lock(crew.in_use, std::defer_lock);
  const int helpers = !works_alone && lock.try_lock() ? crew.hire(parts - 1) : 0;
  thread_scratch();  // It may throw, which is safe only before the offers.
  for (int index = 0; index < helpers; ++index) crew.workers[index].offer(job);
  job.run(job, 0);
  for (int part = helpers + 1; part < parts; ++part) job.run(job, part);
  for (int index = 0; index < helpers; ++index) crew.workers[index].finish();
}

std::size_t Workspace::bytes(int parts) const {
  return shared.bytes() + (each.bytes() > thread_scratch_bytes ? each.bytes() * parts : 0);
}

void* Workspace::of_part(const Arguments& arguments, int part) const {
  if (each.bytes() <= thread_scratch_bytes) return thread_scratch();
  return buffer_at<std::byte>(arguments.workspace, shared.bytes() + each.bytes() * part);
}

}  // namespace spool::cpu
