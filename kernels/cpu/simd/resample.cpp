#include "cpu/simd/resample.h"

#include <algorithm>
#include <tuple>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/resample.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

template <int vectors, class D, class T>
HWY_INLINE void sum_taps(D d, T* out, const T* x, Index step, const T* weights, Index count) {
  constexpr Index lanes = hn::MaxLanes(D());
  hn::Vec<D> sums[vectors];
  for (int j = 0; j < vectors; ++j) {
    sums[j] = count == 0 ? hn::Zero(d) : hn::Set(d, weights[0]) * hn::LoadU(d, x + j * lanes);
  }
  for (Index tap = 1; tap < count; ++tap) {
    const auto weight = hn::Set(d, weights[tap]);
    for (int j = 0; j < vectors; ++j) {
      sums[j] = hn::MulAdd(weight, hn::LoadU(d, x + tap * step + j * lanes), sums[j]);
    }
  }
  for (int j = 0; j < vectors; ++j) hn::StoreU(sums[j], d, out + j * lanes);
}

// The last columns are moved back to end with the row, so they may overlap those before them.
template <int vectors, class D, class T>
void blend_by(D d, Plane<T> y, Plane<const T> x, Index columns, std::span<const Taps> all,
              const T* weights) {
  constexpr Index width = vectors * hn::MaxLanes(D());
  if constexpr (vectors > 1) {
    if (columns < width) return blend_by<vectors / 2>(d, y, x, columns, all, weights);
  } else if constexpr (width > 1) {
    if (columns < width) return blend_by<1>(hn::Half<D>(), y, x, columns, all, weights);
  }
  if (columns == width) {  // With few lines, a loop over columns would be mostly overhead.
    for (const Taps& taps : all) {
      sum_taps<vectors>(d, y.data, x.data + taps.first * x.row_stride, x.row_stride,
                        weights + taps.weights, taps.count);
      y.data += y.row_stride;
    }
    return;
  }
  for (const Taps& taps : all) {
    const T* in = x.data + taps.first * x.row_stride;
    for (Index next = 0; next < columns; next += width) {
      const Index at = std::min(next, columns - width);
      sum_taps<vectors>(d, y.data + at, in + at, x.row_stride, weights + taps.weights, taps.count);
    }
    y.data += y.row_stride;
  }
}

template <class T>
void blend(Plane<T> y, Plane<const T> x, Index columns, std::span<const Taps> taps,
           const T* weights) {
  blend_by<2>(hn::ScalableTag<T>(), y, x, columns, taps, weights);
}

// The arithmetic is that of Resampling::weight, so the weights have the same bits.
template <class T>
void list_linear_taps(Taps* taps, T* weights, LinearPositions positions, Index first_result,
                      Index result_count, Index first_source) {
  static_assert(sizeof(Taps) == 3 * sizeof(std::int32_t));
  const hn::CappedTag<double, linear_taps_padding> d;
  const hn::Rebind<std::int32_t, decltype(d)> d_index;
  const hn::Rebind<T, decltype(d)> d_weight;
  constexpr Index lanes = hn::MaxLanes(decltype(d)());
  const auto one = hn::Set(d, 1);
  const auto origin = hn::Set(d, static_cast<double>(first_source));
  auto centers = hn::Iota(d, 0) + hn::Set(d, static_cast<double>(first_result) + positions.offset);
  auto weight_starts = hn::Iota(d_index, 0) + hn::Iota(d_index, 0);
  for (Index result = 0; result < result_count; result += lanes) {
    const auto unclamped =
        centers * hn::Set(d, positions.numerator) / hn::Set(d, positions.denominator) -
        hn::Set(d, positions.offset);
    const auto position =
        hn::Min(hn::Max(unclamped, hn::Zero(d)), hn::Set(d, positions.max_position));
    const auto left = hn::Floor(position);
    hn::StoreInterleaved3(hn::DemoteTo(d_index, left - origin),
                          hn::DemoteTo(d_index, hn::Ceil(position) - left + one), weight_starts,
                          d_index, reinterpret_cast<std::int32_t*>(taps + result));
    const auto left_weight = one - (position - left);
    const auto right_weight = one - (left + one - position);
    if constexpr (std::is_same_v<T, double>) {
      hn::StoreInterleaved2(left_weight, right_weight, d_weight, weights + 2 * result);
    } else {
      hn::StoreInterleaved2(hn::DemoteTo(d_weight, left_weight),
                            hn::DemoteTo(d_weight, right_weight), d_weight, weights + 2 * result);
    }
    centers = centers + hn::Set(d, lanes);
    weight_starts = weight_starts + hn::Set(d_index, 2 * lanes);
  }
}

auto all_resample_loops() {
  return std::tuple(ResampleLoops<float>{blend<float>, list_linear_taps<float>},
                    ResampleLoops<double>{blend<double>, list_linear_taps<double>});
}

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::cpu {

HWY_EXPORT(all_resample_loops);

template <class T>
const ResampleLoops<T>& resample_loops() {
  static const auto best = std::get<ResampleLoops<T>>(HWY_DYNAMIC_DISPATCH(all_resample_loops)());
  return best;
}

template const ResampleLoops<float>& resample_loops();
template const ResampleLoops<double>& resample_loops();

}  // namespace spool::cpu
#endif
