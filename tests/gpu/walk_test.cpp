// Index arithmetic past 2^31, which is too far for the simulator to go.

#include "cuda/walk.h"

#include "gpu/cases.h"

namespace spool::test {

TEST_CASE("a Divisor divides as the hardware would, on both sides of 2^31") {
  Cases cases(1);
  const auto near_a_power = [&](int most_bits) {
    const std::int64_t power = std::int64_t{1} << cases.between(0, most_bits);
    return std::max<std::int64_t>(
        power + (cases.coin() ? cases.between(-2, 2) : -cases.between(0, power / 2)), 1);
  };
  int wrong = 0;
  for (int round = 0; round < 50000; ++round) {
    const std::int64_t divisor = near_a_power(34);
    const std::int64_t whole = near_a_power(40);
    std::int64_t rest = whole;
    const std::int64_t digit = gpu::Divisor(divisor).take_digit(rest);
    wrong += digit != whole % divisor || rest != whole / divisor ? 1 : 0;
  }
  CHECK(wrong == 0);
}

TEST_CASE("a Walk gives 64-bit offsets") {
  gpu::Walk<2> walk;
  walk.add_outer(70000, {1, 90000});
  walk.add_outer(90000, {70000, 1});
  CHECK(walk.at(89999LL * 70000 + 69998) ==
        std::array<std::int64_t, 2>{89999LL * 70000 + 69998, 69998LL * 90000 + 89999});
}

}  // namespace spool::test
