#include "cpu/simd/norm.h"

#include <cmath>
#include <tuple>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/norm.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/sweep.h"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {

/// The mean is kept in two parts, so values far from zero lose nothing to its rounding.
template <class T>
struct Moments {
  T rough, shift, inverse;

  template <class D>
  HWY_INLINE auto unit(D d, const T* x) const {
    return (hn::LoadU(d, x) - hn::Set(d, rough) - hn::Set(d, shift)) * hn::Set(d, inverse);
  }
};

/// Calls `visit(tag, position, of)`, where `of(values)` gives that position's channel's value.
template <class T, class Visit>
HWY_INLINE void sweep_channels(const NormGroup<T> group, Visit visit) {
  if (group.points == 1) {
    return sweep<T>(group.channels, [=](auto d, Index at) HWY_ATTR {
      visit(d, at, [=](const T* values) HWY_ATTR { return hn::LoadU(d, values + at); });
    });
  }
  for (Index channel = 0; channel < group.channels; ++channel) {
    sweep<T>(group.points, [=](auto d, Index at) HWY_ATTR {
      visit(d, channel * group.points + at,
            [=](const T* values) HWY_ATTR { return hn::Set(d, values[channel]); });
    });
  }
}

template <class T>
HWY_FLATTEN void normalize(const NormGroup<T> group, const T* bias, double eps, T* y, T* saved) {
  const T* x = group.x;
  const Index count = group.channels * group.points;
  const double share = 1.0 / count;
  const auto [total] = sweep_sums<T, 1>(
      count, [=](auto d, Index at, auto* sums) HWY_ATTR { sums[0] += hn::LoadU(d, x + at); });
  const auto rough = static_cast<T>(total * share);
  const auto [gaps, squares] = sweep_sums<T, 2>(count, [=](auto d, Index at, auto* sums) HWY_ATTR {
    const auto gap = hn::LoadU(d, x + at) - hn::Set(d, rough);
    sums[0] += gap;
    sums[1] = hn::MulAdd(gap, gap, sums[1]);
  });
  const double shift = gaps * share;
  const double variance = std::max(squares * share - shift * shift, 0.0);
  const Moments<T> moments{rough, static_cast<T>(shift),
                           static_cast<T>(1 / std::sqrt(variance + eps))};
  saved[0] = moments.rough;
  saved[1] = moments.shift;
  saved[2] = moments.inverse;
  sweep_channels(group, [=](auto d, Index at, auto of) HWY_ATTR {
    hn::StoreU(hn::MulAdd(moments.unit(d, x + at), of(group.weight), of(bias)), d, y + at);
  });
}

// With u the standardised input and g = dy weight, dx = (g - mean(g) - u mean(g u)) / deviation.
template <class T>
HWY_FLATTEN void derive(const NormGroup<T> group, const T* dy, const T* saved, T* dx, T* dweight,
                        T* dbias) {
  const T* x = group.x;
  const Moments<T> moments{saved[0], saved[1], saved[2]};
  std::array<double, 2> totals{};  // Of g and of g u.
  if (group.points == 1) {
    totals = sweep_sums<T, 2>(group.channels, [=](auto d, Index at, auto* sums) HWY_ATTR {
      const auto plain = hn::LoadU(d, dy + at);
      const auto scaled = plain * moments.unit(d, x + at);
      const auto weight = hn::LoadU(d, group.weight + at);
      sums[0] = hn::MulAdd(plain, weight, sums[0]);
      sums[1] = hn::MulAdd(scaled, weight, sums[1]);
      hn::StoreU(hn::LoadU(d, dbias + at) + plain, d, dbias + at);
      hn::StoreU(hn::LoadU(d, dweight + at) + scaled, d, dweight + at);
    });
  } else {
    for (Index channel = 0; channel < group.channels; ++channel) {
      const Index first = channel * group.points;
      const auto own = sweep_sums<T, 2>(group.points, [=](auto d, Index at, auto* sums) HWY_ATTR {
        const auto plain = hn::LoadU(d, dy + first + at);
        sums[0] += plain;
        sums[1] = hn::MulAdd(plain, moments.unit(d, x + first + at), sums[1]);
      });
      dbias[channel] += own[0];
      dweight[channel] += own[1];
      totals[0] += own[0] * group.weight[channel];
      totals[1] += own[1] * group.weight[channel];
    }
  }
  const double share = 1.0 / (group.channels * group.points);
  const auto mean = static_cast<T>(totals[0] * share);
  const auto slope = static_cast<T>(totals[1] * share);
  sweep_channels(group, [=](auto d, Index at, auto of) HWY_ATTR {
    const auto centred = hn::LoadU(d, dy + at) * of(group.weight) - hn::Set(d, mean);
    const auto rest = hn::NegMulAdd(moments.unit(d, x + at), hn::Set(d, slope), centred);
    hn::StoreU(rest * hn::Set(d, moments.inverse), d, dx + at);
  });
}

auto all_norm_loops() {
  return std::tuple(NormLoops<float>{normalize<float>, derive<float>},
                    NormLoops<double>{normalize<double>, derive<double>});
}

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::cpu {

HWY_EXPORT(all_norm_loops);

template <class T>
const NormLoops<T>& norm_loops() {
  static const auto best = std::get<NormLoops<T>>(HWY_DYNAMIC_DISPATCH(all_norm_loops)());
  return best;
}

template const NormLoops<float>& norm_loops();
template const NormLoops<double>& norm_loops();

}  // namespace spool::cpu
#endif
