#pragma once

// A small sum among CPU ranks, as a launch like any other. It does not end the plan, so the kernels
// on both sides of a batch norm keep their fusions and layouts.

#include "communicator.h"

namespace spool::parallel {

/// Takes a rank's term to the others while its plan runs.
class Courier {
 public:
  /// Returns a message from each rank, whose text is its term of the sum with this number.
  virtual Meeting deliver(std::int64_t number, std::string term) = 0;

 protected:
  ~Courier() = default;
};

/// Every rank receives every term, so only small sums gain.
bool fits_in_plan(const Array& values, int ranks);

/// Queues the sum of flat `values`. The launch must run while `courier` lives.
Array queue_planned_sum(const Array& values, Courier& courier, std::int64_t number);

}  // namespace spool::parallel
