#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <functional>

#include "spool/backend.h"

namespace spool::cpu {

/// Finds out whether a short plan is faster on the calling thread alone. That depends on how far
/// apart the cores are and on what else they do, so it tries the other way now and then.
/// Kernels cut their work in the same parts either way, so results do not change.
class Pace final : public Replay {
 public:
  void run(const std::function<void()>& steps);

 private:
  using Clock = std::chrono::steady_clock;

  static constexpr int timed_runs = 5;

  // It rests, times the usual way, warms up the other way, times that, and decides.
  enum class Phase : std::uint8_t { Rest, Usual, WarmUp, Other };

  void advance();
  void start(Phase phase, int runs);
  void decide(Clock::duration other);

  Phase phase_ = Phase::Rest;
  int rest_ = 48;
  int runs_left_ = rest_;
  bool alone_ = false;
  std::array<Clock::duration, timed_runs> times_{};
  Clock::duration usual_{};
};

}  // namespace spool::cpu
