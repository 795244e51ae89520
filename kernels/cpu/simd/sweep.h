// Walks over contiguous values of any count. Included once for each Highway target.

#if defined(SPOOL_SWEEP_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_SWEEP_H
#undef SPOOL_SWEEP_H
#else
#define SPOOL_SWEEP_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <utility>

#include "cpu/workers.h"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

/// Calls `visit(tag, position)` for whole vectors, and then for single values.
template <class T, class Visit>
HWY_INLINE void sweep(Index count, Visit visit) {
  const hn::ScalableTag<T> d;
  constexpr Index lanes = hn::MaxLanes(decltype(d)());
  Index at = 0;
  for (; at + lanes <= count; at += lanes) visit(d, at);
  for (; at < count; ++at) visit(hn::CappedTag<T, 1>(), at);
}

/// As sweep(), but `add(tag, position, sums)` adds to an array of vectors, whose totals it returns.
template <class T, std::size_t size, class Add>
HWY_INLINE std::array<double, size> sweep_sums(Index count, Add add) {
  const hn::ScalableTag<T> d;
  const hn::CappedTag<T, 1> single;
  constexpr Index lanes = hn::MaxLanes(decltype(d)());
  constexpr Index stretch = 64 * lanes;  // Summed in T. The totals of stretches are float64.
  std::array<double, size> totals{};
  Index at = 0;
  while (at + lanes <= count) {
    hn::Vec<decltype(d)> even[size];
    hn::Vec<decltype(d)> odd[size];
    for (std::size_t which = 0; which < size; ++which) even[which] = odd[which] = hn::Zero(d);
    const Index end = std::min(at + stretch, count);
    for (; at + 2 * lanes <= end; at += 2 * lanes) {
      add(d, at, even);
      add(d, at + lanes, odd);
    }
    if (at + lanes <= end) add(d, std::exchange(at, at + lanes), even);
    for (std::size_t which = 0; which < size; ++which) {
      totals[which] += hn::GetLane(hn::SumOfLanes(d, even[which] + odd[which]));
    }
  }
  if (at == count) return totals;
  hn::Vec<decltype(single)> rest[size];
  for (auto& sum : rest) sum = hn::Zero(single);
  for (; at < count; ++at) add(single, at, rest);
  for (std::size_t which = 0; which < size; ++which) totals[which] += hn::GetLane(rest[which]);
  return totals;
}

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
