#pragma once

#include <atomic>
#include <cstdint>

namespace spool {

/// Names one endless sequence of Philox numbers. Element i of a random tensor is number i of it.
struct RandomStream {
  std::uint64_t seed = 0;
  std::uint64_t index = 0;
};

/// Deals out streams, one for each random op.
class Generator {
 public:
  explicit Generator(RandomStream first) : seed_(first.seed), next_(first.index) {}

  RandomStream draw() { return {seed_, next_.fetch_add(1, std::memory_order_relaxed)}; }

  /// The stream that draw() gives next: the generator's whole state.
  RandomStream peek() const { return {seed_, next_.load(std::memory_order_relaxed)}; }

 private:
  std::uint64_t seed_;
  std::atomic<std::uint64_t> next_;
};

/// The generator that random ops on this thread draw from.
Generator& generator();

/// Restarts the random numbers of this thread, and of all threads that never seeded their own.
/// A program that does not call it runs with seed 0.
void manual_seed(std::uint64_t seed);

/// As manual_seed, but resumes from a state that Generator::peek gave.
void set_random_state(RandomStream next);

}  // namespace spool
