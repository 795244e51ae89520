#include "cpu/simd/moments.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/moments.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// A few rows at a time are summed in float32, about a centre near their mean, so that a large
// mean costs no accuracy. Only the totals are float64.
void add_column_moments(double* sums, double* squares, const float* values, Index row_stride,
                        Index rows, Index columns) {
  const hn::ScalableTag<float> d;
  constexpr Index lanes = hn::MaxLanes(decltype(d)());
  constexpr Index most_rows = 64;
  for (Index top = 0; top < rows; top += most_rows) {
    const Index count = std::min(most_rows, rows - top);
    for (Index next = 0; next < columns; next += lanes) {
      const Index column = std::clamp<Index>(columns - lanes, 0, next);
      const float* first = values + top * row_stride + column;
      const auto row = [&](Index at) HWY_ATTR { return hn::LoadU(d, first + at * row_stride); };
      const auto centre = (row(count / 4) + row(count * 3 / 4)) * hn::Set(d, 0.5F);
      auto sum = hn::Zero(d);
      auto square = hn::Zero(d);
      for (Index at = 0; at < count; at += 2) {
        const auto a = row(at) - centre;
        const auto b = at + 1 < count ? row(at + 1) - centre : hn::Zero(d);
        sum += a + b;
        square += hn::MulAdd(a, a, b * b);
      }
      HWY_ALIGN float lane_values[3][lanes];
      hn::Store(centre, d, lane_values[0]);
      hn::Store(sum, d, lane_values[1]);
      hn::Store(square, d, lane_values[2]);
      for (Index lane = next - column; lane < std::min(lanes, columns); ++lane) {
        const double middle = lane_values[0][lane];
        const double total = middle * static_cast<double>(count) + lane_values[1][lane];
        sums[column + lane] += total;
        squares[column + lane] += lane_values[2][lane] + middle * (total + lane_values[1][lane]);
      }
    }
  }
}

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::cpu {

HWY_EXPORT(add_column_moments);

void add_moments(double* sums, double* squares, const float* values, Index row_stride, Index rows,
                 Index columns) {
  HWY_DYNAMIC_DISPATCH(add_column_moments)(sums, squares, values, row_stride, rows, columns);
}

}  // namespace spool::cpu
#endif
