// Compiled without sanitizers, which cannot follow frames that change stacks.

#include "sim/scheduler.h"

#include <algorithm>
#include <boost/context/fiber.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>
#include <numeric>
#include <vector>

namespace spool::sim {
namespace {

namespace context = boost::context;

constexpr int warp_size = 32;

class Stacks {
 public:
  Stacks() = default;
  Stacks(const Stacks&) = delete;
  Stacks& operator=(const Stacks&) = delete;
  ~Stacks() {
    for (context::stack_context& stack : mapped_) system_.deallocate(stack);
  }

  /// What Boost calls a stack allocator.
  struct Lender {
    Stacks* stacks;
    context::stack_context allocate() const { return stacks->take(); }
    void deallocate(context::stack_context& stack) const { stacks->idle_.push_back(stack); }
  };

 private:
  context::stack_context take() {
    if (!idle_.empty()) {
      const context::stack_context stack = idle_.back();
      idle_.pop_back();
      return stack;
    }
    context::stack_context stack = mapped_.emplace_back(system_.allocate());
    // Stacks that all start on a page boundary would fight over a few cache sets.
    const std::size_t stagger = mapped_.size() % 64 * 256;
    stack.sp = static_cast<char*>(stack.sp) - stagger;
    stack.size -= stagger;
    return stack;
  }

  context::protected_fixedsize_stack system_{std::size_t{256} << 10};
  std::vector<context::stack_context> mapped_;
  std::vector<context::stack_context> idle_;
};

}  // namespace

struct Scheduler::State {
  Stacks stacks;
  std::vector<context::fiber> fibers;  // Of the threads that wait or have been woken.
  std::vector<int> unstarted;
  std::vector<int> woken;
  context::fiber home;
  int running = 0;
  int unfinished = 0;

  void shuffle_threads(int threads, Shuffler& shuffler) {
    int warps[1024 / warp_size];
    const int warp_count = (threads + warp_size - 1) / warp_size;
    std::iota(warps, warps + warp_count, 0);
    shuffler.shuffle(warps, warps + warp_count);
    unstarted.resize(threads);
    auto next = unstarted.begin();
    for (int index = 0; index < warp_count; ++index) {
      const int first = warps[index] * warp_size;
      const auto end = next + std::min(warp_size, threads - first);
      std::iota(next, end, first);
      shuffler.shuffle(next, end);
      next = end;
    }
  }

  context::fiber start_threads(Client& client) {
    return {std::allocator_arg, Stacks::Lender{&stacks}, [this, &client](context::fiber&& caller) {
              home = std::move(caller);
              while (!unstarted.empty() && woken.empty()) {
                running = unstarted.back();
                unstarted.pop_back();
                client.enter(running);
                client.run_thread();
                --unfinished;
              }
              return std::move(home);
            }};
  }
};

Scheduler::Scheduler() : state_(std::make_unique<State>()) {}
Scheduler::~Scheduler() = default;

void Scheduler::run(Client& client, int threads, Shuffler& shuffler) {
  State& state = *state_;
  state.fibers.resize(threads);
  state.shuffle_threads(threads, shuffler);
  state.unfinished = threads;
  while (state.unfinished > 0) {
    context::fiber next;
    if (!state.woken.empty()) {
      state.running = state.woken.back();
      state.woken.pop_back();
      client.enter(state.running);
      next = std::move(state.fibers[state.running]);
    } else if (!state.unstarted.empty()) {
      next = state.start_threads(client);
    } else {
      client.stalled();
      continue;
    }
    next = std::move(next).resume();
    state.fibers[state.running] = std::move(next);
  }
}

void Scheduler::wait() {
  context::fiber home = std::move(state_->home).resume();
  state_->home = std::move(home);
}

void Scheduler::wake(int thread) { state_->woken.push_back(thread); }

}  // namespace spool::sim
