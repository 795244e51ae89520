#include "peak.h"

#include <spool/runtime.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <thread>
#include <vector>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "peak.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace bench::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

/// Returns how many operations it did.
double multiply_add() {
  constexpr int chains = 12;
  constexpr int rounds = 10'000'000;
  static thread_local volatile float unknown = 0.5F;
  const hn::ScalableTag<float> d;
  const auto factor = hn::Set(d, unknown);
  hn::Vec<decltype(d)> sums[chains];
  for (auto& sum : sums) sum = hn::Set(d, unknown);
  for (int round = 0; round < rounds; ++round) {
#pragma GCC unroll 12
    for (auto& sum : sums) sum = hn::MulAdd(sum, factor, factor);
  }
  for (const auto& sum : sums) unknown = hn::GetLane(sum) / 2;
  return 2.0 * rounds * chains * static_cast<double>(hn::Lanes(d));
}

}  // namespace bench::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace bench {
namespace {

/// The best rate of several tries, where `work(thread)` returns the amount that it did.
double best_rate(const std::function<double(int)>& work) {
  double best = 0;
  for (int tries = 0; tries < 7; ++tries) {
    std::vector<double> amounts(spool::get_num_threads());
    const auto start = std::chrono::steady_clock::now();
    {
      std::vector<std::jthread> threads(amounts.size());
      for (int index = 0; index < std::ssize(amounts); ++index) {
        threads[index] = std::jthread([&, index] { amounts[index] = work(index); });
      }
    }
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    best = std::max(best, amounts[0] * static_cast<double>(amounts.size()) / elapsed.count());
  }
  return best;
}

}  // namespace

HWY_EXPORT(multiply_add);

double peak_flops() {
  return best_rate([](int) { return HWY_DYNAMIC_DISPATCH(multiply_add)(); });
}

double peak_bytes() {
  const std::vector<char> from(std::size_t{256} << 20, 1);
  std::vector<char> to(from.size());
  const auto each = std::ssize(from) / spool::get_num_threads();
  return best_rate([&](int thread) {
    std::copy_n(from.begin() + thread * each, each, to.begin() + thread * each);
    return 2.0 * static_cast<double>(each);
  });
}

}  // namespace bench
#endif
