// A product's epilogue, for one vector of sums. Highway includes this once for each target.

#if defined(SPOOL_FINISH_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_FINISH_H
#undef SPOOL_FINISH_H
#else
#define SPOOL_FINISH_H
#endif

#include <hwy/highway.h>

#include "cpu/simd/product.h"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> d;
constexpr Index lanes = hn::MaxLanes(d);
using Vector = hn::Vec<decltype(d)>;

/// The sums are from `column` on, in the row that starts `row` elements into C. They have their
/// row's bias already.
HWY_INLINE Vector finished(Vector sum, const Finish<float>& finish, Index row, Index column) {
  const Vector zero = hn::Zero(d);
  if (finish.column_bias) sum += hn::LoadU(d, finish.column_bias + column);
  if (finish.addend) sum += hn::LoadU(d, finish.addend + row + column);
  if (finish.relu) sum = hn::IfThenZeroElse(sum <= zero, sum);
  if (finish.gate) sum = hn::IfThenZeroElse(hn::LoadU(d, finish.gate + row + column) <= zero, sum);
  return sum;
}

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
