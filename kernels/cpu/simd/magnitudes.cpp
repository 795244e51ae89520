#include "cpu/simd/magnitudes.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/magnitudes.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

template <bool has_deficits, class D>
struct Accumulator {
  using Vector = hn::Vec<D>;

  HWY_INLINE void add(Vector value, Vector level) {
    const Vector magnitude = hn::Abs(value);
    absolute += magnitude;
    squares = hn::MulAdd(value, value, squares);
    if constexpr (has_deficits) {
      const Vector deficit = level - hn::Min(magnitude, level);
      deficits = hn::MulAdd(deficit, deficit, deficits);
    }
  }

  Vector absolute, squares, deficits;
};

/// Sums `count` vectors that are `step` apart, in two chains to hide the latency of additions.
template <bool has_deficits, class D>
HWY_INLINE Accumulator<has_deficits, D> accumulate(D d, const float* values, Index step,
                                                   Index count, hn::Vec<D> level) {
  Accumulator<has_deficits, D> even{hn::Zero(d), hn::Zero(d), hn::Zero(d)};
  Accumulator<has_deficits, D> odd = even;
  for (; count >= 2; count -= 2, values += 2 * step) {
    even.add(hn::LoadU(d, values), level);
    odd.add(hn::LoadU(d, values + step), level);
  }
  if (count > 0) even.add(hn::LoadU(d, values), level);
  return {even.absolute + odd.absolute, even.squares + odd.squares, even.deficits + odd.deficits};
}

template <bool has_deficits, class D>
void add_contiguous_rows(D d, MagnitudeSums sums, Plane<const float> values, Index row_count,
                         Index column_count) {
  constexpr Index lanes = hn::MaxLanes(D());
  if constexpr (lanes > 1) {
    if (column_count < lanes) {
      return add_contiguous_rows<has_deficits>(hn::Half<D>(), sums, values, row_count,
                                               column_count);
    }
  }
  // The last vector ends with the row, so its first lanes repeat the vector before it.
  const auto repeated = hn::FirstN(d, lanes - column_count % lanes);
  for (Index row = 0; row < row_count; ++row) {
    const float* first = &values.at(row, 0);
    const auto level = hn::Set(d, has_deficits ? sums.levels[row] : 0);
    auto total = accumulate<has_deficits>(d, first, lanes, column_count / lanes, level);
    if (column_count % lanes != 0) {
      total.add(hn::IfThenZeroElse(repeated, hn::LoadU(d, first + column_count - lanes)),
                hn::IfThenZeroElse(repeated, level));
    }
    sums.absolute[row] += hn::GetLane(hn::SumOfLanes(d, total.absolute));
    sums.squares[row] += hn::GetLane(hn::SumOfLanes(d, total.squares));
    if (has_deficits) sums.deficits[row] += hn::GetLane(hn::SumOfLanes(d, total.deficits));
  }
}

template <bool has_deficits, class D>
void add_interleaved_rows(D d, MagnitudeSums sums, Plane<const float> values, Index row_count,
                          Index column_count) {
  constexpr Index lanes = hn::MaxLanes(D());
  constexpr Index columns_in_cache = 32;
  for (Index column = 0; column < column_count; column += columns_in_cache) {
    for (Index next = 0; next < row_count; next += lanes) {
      const Index row = std::min(next, row_count - lanes);
      const auto total =
          accumulate<has_deficits>(d, &values.at(row, column), values.column_stride,
                                   std::min(columns_in_cache, column_count - column),
                                   has_deficits ? hn::LoadU(d, sums.levels + row) : hn::Zero(d));
      const auto repeated = hn::FirstN(d, next - row);
      const auto add_to = [&](float* target, hn::Vec<D> sum) HWY_ATTR {
        hn::StoreU(hn::LoadU(d, target + row) + hn::IfThenZeroElse(repeated, sum), d, target + row);
      };
      add_to(sums.absolute, total.absolute);
      add_to(sums.squares, total.squares);
      if (has_deficits) add_to(sums.deficits, total.deficits);
    }
  }
}

template <bool has_deficits>
void add_rows(const MagnitudeSums& sums, const Plane<const float>& values, Index row_count,
              Index column_count) {
  const hn::ScalableTag<float> d;
  constexpr Index lanes = hn::MaxLanes(decltype(d)());
  if (values.column_stride == 1) {
    return add_contiguous_rows<has_deficits>(d, sums, values, row_count, column_count);
  }
  if (values.row_stride == 1 && row_count >= lanes) {
    return add_interleaved_rows<has_deficits>(d, sums, values, row_count, column_count);
  }
  constexpr Index capacity = 512;
  float buffer[capacity];
  for (Index row = 0; row < row_count; ++row) {
    for (Index column = 0; column < column_count; column += capacity) {
      const Index count = std::min(capacity, column_count - column);
      copy_plane<float>({buffer, capacity, 1}, values.from(row, column), 1, count);
      add_contiguous_rows<has_deficits>(d, sums.from_row(row), {buffer, capacity, 1}, 1, count);
    }
  }
}

void add_row_magnitudes(const MagnitudeSums& sums, const Plane<const float>& values,
                        Index row_count, Index column_count) {
  (sums.deficits != nullptr ? add_rows<true> : add_rows<false>)(sums, values, row_count,
                                                                column_count);
}

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::cpu {

HWY_EXPORT(add_row_magnitudes);

void add_magnitudes(const MagnitudeSums& sums, const Plane<const float>& values, Index row_count,
                    Index column_count) {
  if (column_count <= 0) return;
  HWY_DYNAMIC_DISPATCH(add_row_magnitudes)(sums, values, row_count, column_count);
}

}  // namespace spool::cpu
#endif
