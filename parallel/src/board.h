#pragma once

#include <atomic>
#include <cstddef>
#include <vector>

#include "communicator.h"

namespace spool::parallel {

/// Sums among a few ranks on one machine, through memory that they share. Each posts its term, a
/// piece at a time, and adds up all terms where they lie. Messages would be copied once more.
class Board {
 public:
  /// Each rank reads every term, which stops paying as they grow in number.
  static constexpr int most_ranks = 4;

  /// One rank's part of the shared memory.
  struct Place {
    std::atomic<std::uint64_t> pieces_posted = 0;
    // Pieces take the sides in turn, since another rank may still be reading the last one.
    alignas(64) std::byte sides[2][std::size_t{1} << 20];
  };

  /// With a place for each rank, in their order.
  explicit Board(std::vector<Place*> places) : places_(std::move(places)) {}

  /// All ranks call it. Returns false if the seat's timeout ran out.
  bool sum(const Seat& seat, const Summand& summand,
           const std::function<void()>& while_waiting) const;

 private:
  std::vector<Place*> places_;
};

}  // namespace spool::parallel
