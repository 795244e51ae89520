#include "cpu/pace.h"

#include <algorithm>

#include "cpu/workers.h"

namespace spool::cpu {

void Pace::run(const std::function<void()>& steps) {
  const bool timing = phase_ == Phase::Usual || phase_ == Phase::Other;
  const bool trying = phase_ == Phase::WarmUp || phase_ == Phase::Other;
  const WorkAlone alone(alone_ != trying);
  const Clock::time_point began = timing ? Clock::now() : Clock::time_point();
  steps();
  --runs_left_;
  if (timing) times_[runs_left_] = Clock::now() - began;
  if (runs_left_ == 0) advance();
}

void Pace::advance() {
  if (phase_ == Phase::Rest) return start(Phase::Usual, timed_runs);
  if (phase_ == Phase::WarmUp) return start(Phase::Other, timed_runs);
  std::ranges::sort(times_);
  const Clock::duration median = times_[timed_runs / 2];
  if (phase_ == Phase::Other) return decide(median);
  usual_ = median;
  // Threads always pay in so long a plan.
  if (!alone_ && usual_ > std::chrono::microseconds(500)) return start(Phase::Rest, rest_);
  // A worker that has slept takes dozens of runs to reach its full speed.
  start(Phase::WarmUp, alone_ ? 40 : 1);
}

void Pace::start(Phase phase, int runs) {
  phase_ = phase;
  runs_left_ = runs;
}

void Pace::decide(Clock::duration other) {
  const Clock::duration together = alone_ ? other : usual_;
  // Workers must win by a margin: they also slow the host, as it writes what they have read.
  const bool alone = (alone_ ? usual_ : other) < together + together / 16;
  // A trial of the workers costs more, so it comes more seldom.
  const int longest = alone ? 8192 : 1024;
  rest_ = alone == alone_ ? std::min(2 * rest_, longest) : longest / 8;
  alone_ = alone;
  start(Phase::Rest, rest_);
}

}  // namespace spool::cpu
