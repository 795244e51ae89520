#pragma once

#include <atomic>

namespace strict_nccl {

struct Controls {
  std::atomic<int> hanging_rank = -1;
  std::atomic<int> failing_rank = -1;
  std::atomic<int> garbling_rank = -1;

  std::atomic<int> violations = 0;
  std::atomic<int> open = 0;
  std::atomic<int> sums = 0;
};

extern Controls controls;

}  // namespace strict_nccl
