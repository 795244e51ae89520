#include "cpu/simd/rows.h"

#include <algorithm>
#include <tuple>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/rows.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/float_lanes.h"
#include "cpu/simd/sweep.h"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {

// A row's last vector is moved back to end with the row, so it may overlap the one before it.

template <bool largest, class T>
Index find_extreme(const T* x, Index length) {
  const hn::ScalableTag<T> d;
  constexpr Index lanes = hn::MaxLanes(decltype(d)());
  const Index last = length - lanes;
  auto best = hn::LoadU(d, x + last);
  auto ordered = hn::Eq(best, best);
  for (Index at = 0; at < last; at += lanes) {
    const auto next = hn::LoadU(d, x + at);
    best = largest ? hn::Max(best, next) : hn::Min(best, next);
    ordered = hn::And(ordered, hn::Eq(next, next));
  }
  if (!hn::AllTrue(d, ordered)) {
    return std::find_if(x, x + length, [](T value) { return std::isnan(value); }) - x;
  }
  best = largest ? hn::MaxOfLanes(d, best) : hn::MinOfLanes(d, best);
  Index at = 0;
  while (at < last && hn::AllFalse(d, hn::Eq(hn::LoadU(d, x + at), best))) at += lanes;
  at = std::min(at, last);
  return at + hn::FindFirstTrue(d, hn::Eq(hn::LoadU(d, x + at), best));
}

template <class D>
HWY_INLINE hn::Vec<D> exp_of_gap(D d, hn::Vec<D> gap) {
  if constexpr (std::is_same_v<hn::TFromD<D>, float>) {
    return decay(gap).raw;
  } else {
    HWY_ALIGN double values[hn::MaxLanes(D())];
    hn::Store(gap, d, values);
    for (double& value : values) value = std::exp(value);
    return hn::Load(d, values);
  }
}

template <bool log, class T>
HWY_INLINE void softmax_rows(const SoftmaxRows<T> block) {
  const hn::ScalableTag<T> d;
  constexpr Index lanes = hn::MaxLanes(decltype(d)());
  constexpr Index stretch = 64 * lanes;  // Summed apart, so that errors do not pile up.
  const Index last = block.length - lanes;
  const auto overlap = hn::FirstN(d, round_up(block.length, lanes) - block.length);
  for (Index row = 0; row < block.rows; ++row) {
    const T* x = &block.x.at(row, 0);
    T* y = &block.y.at(row, 0);
    const auto end = hn::LoadU(d, x + last);
    auto top = end;
#pragma GCC unroll 4
    for (Index at = 0; at < last; at += lanes) top = hn::Max(top, hn::LoadU(d, x + at));
    top = hn::MaxOfLanes(d, top);

    const auto end_power = exp_of_gap(d, end - top);
    auto total = hn::IfThenZeroElse(overlap, end_power);
    for (Index first = 0; first < last; first += stretch) {
      auto sum = hn::Zero(d);
      for (Index at = first; at < std::min(first + stretch, last); at += lanes) {
        const auto power = exp_of_gap(d, hn::LoadU(d, x + at) - top);
        if constexpr (!log) hn::StoreU(power, d, y + at);
        sum += power;
      }
      total += sum;
    }
    const T sum = hn::GetLane(hn::SumOfLanes(d, total));

    const auto norm = hn::Set(d, log ? std::log(sum) : 1 / sum);
#pragma GCC unroll 4
    for (Index at = 0; at < last; at += lanes) {
      hn::StoreU(log ? hn::LoadU(d, x + at) - top - norm : hn::LoadU(d, y + at) * norm, d, y + at);
    }
    hn::StoreU(log ? end - top - norm : end_power * norm, d, y + last);
    if (block.maxima == nullptr) continue;
    block.maxima[row] = hn::GetLane(top);
    block.sums[row] = sum;
  }
}

template <class T>
void softmax(const SoftmaxRows<T>& block) {
  block.log ? softmax_rows<true>(block) : softmax_rows<false>(block);
}

template <class T>
HWY_FLATTEN void through_softmax(T* gradient, const T* p, Index length) {
  const T mean = sweep_sums<T, 1>(length, [=](auto d, Index at, auto* sums) HWY_ATTR {
    sums[0] = hn::MulAdd(hn::LoadU(d, gradient + at), hn::LoadU(d, p + at), sums[0]);
  })[0];
  sweep<T>(length, [=](auto d, Index at) HWY_ATTR {
    const auto centred = hn::LoadU(d, gradient + at) - hn::Set(d, mean);
    hn::StoreU(centred * hn::LoadU(d, p + at), d, gradient + at);
  });
}

template <class T>
HWY_FLATTEN bool add_bias(T* scores, const T* bias, Index length) {
  sweep<T>(length, [=](auto d, Index at) HWY_ATTR {
    const auto term = hn::LoadU(d, bias + at);
    const auto hidden = hn::Eq(term, hn::Set(d, -INFINITY));
    hn::StoreU(hn::IfThenElse(hidden, term, hn::LoadU(d, scores + at) + term), d, scores + at);
  });
  return std::any_of(bias, bias + length, [](T term) { return term != -INFINITY; });
}

template <class T>
RowLoops<T> row_loops_of() {
  RowLoops<T> all{.lanes = static_cast<Index>(hn::MaxLanes(hn::ScalableTag<T>())),
                  .find_maximum = find_extreme<true, T>,
                  .find_minimum = find_extreme<false, T>};
  if constexpr (std::is_floating_point_v<T>) {
    all.softmax = softmax<T>;
    all.through_softmax = through_softmax<T>;
    all.add_bias = add_bias<T>;
  }
  return all;
}

auto all_row_loops() {
  return std::tuple(row_loops_of<float>(), row_loops_of<double>(), row_loops_of<Index>());
}

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::cpu {

HWY_EXPORT(all_row_loops);

template <class T>
const RowLoops<T>& row_loops() {
  static const auto best = std::get<RowLoops<T>>(HWY_DYNAMIC_DISPATCH(all_row_loops)());
  return best;
}

template const RowLoops<float>& row_loops();
template const RowLoops<double>& row_loops();
template const RowLoops<Index>& row_loops();

}  // namespace spool::cpu
#endif
