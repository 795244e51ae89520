#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <tuple>
#include <vector>

#include "spool/sim.h"
#include "spool/sim/pointer.h"

namespace spool::sim {

/// One warp's accesses since it last met. Lanes run one at a time, so this puts the nth access
/// that each made from one place in the source back together as one request.
class WarpTraffic {
 public:
  void note(int lane, Space space, std::uintptr_t address, Touch touch, Site site);

  /// Adds the requests to `counts` and forgets them.
  void settle(KernelCounts& counts);

 private:
  using Request = std::array<std::uintptr_t, 32>;  // Zero for a lane that took no part.
  struct Instruction {
    std::array<std::size_t, 32> runs = {};
    std::vector<Request> requests;
  };
  using Key = std::tuple<const char*, unsigned, unsigned, Space, int, bool>;

  std::map<Key, Instruction> instructions_;
};

}  // namespace spool::sim
