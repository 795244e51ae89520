#pragma once

#include <cstdint>
#include <utility>

namespace spool::sim {

/// Orders threads by seed. It runs for each thread at each barrier, so it is one multiplication.
class Shuffler {
 public:
  explicit Shuffler(std::uint64_t seed = 0) : state_(seed * 0x9e3779b97f4a7c15U + 1) {}

  std::uint64_t below(std::uint64_t limit) {
    state_ = state_ * 6364136223846793005U + 1442695040888963407U;
    return (state_ >> 32) * limit >> 32;
  }

  template <class Iterator>
  void shuffle(Iterator first, Iterator last) {
    for (auto count = last - first; count > 1; --count) {
      std::swap(first[count - 1], first[below(count)]);
    }
  }

 private:
  std::uint64_t state_;
};

}  // namespace spool::sim
