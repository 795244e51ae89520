#include "moments.h"

#include "op.h"
#include "sharded.h"

namespace spool {

using kernels::Map;

// The median of three values, so that no single spike is chosen. They are from the inside, because
// padding makes the ends unlike the rest.
Array pivot_of(const Array& x, const Shape& stats) {
  Array picks[] = {x, x, x};
  for (int pick = 0; pick < 3; ++pick) {
    for (int axis = 0; axis < x.rank(); ++axis) {
      const std::int64_t at = x.shape()[axis] * (pick + 1) / 4;
      if (stats[axis] != x.shape()[axis]) picks[pick] = picks[pick].slice(axis, at, at + 1);
    }
  }
  Array pivot = Array::empty(stats, x.dtype(), x.device());
  Map map(x.dtype());
  const Map::Value a = map.load(picks[0]), b = map.load(picks[1]), c = map.load(picks[2]);
  const auto capped = map.apply(Formula::Minimum, {map.apply(Formula::Maximum, {a, b}), c});
  map.store(pivot, map.apply(Formula::Maximum, {map.apply(Formula::Minimum, {a, b}), capped}));
  map.launch();
  return pivot;
}

Moments moments_of(const Tensor& x, const Shape& stats) {
  const auto blank = [&] { return Array::empty(stats, x.dtype(), x.device()); };
  Moments moments{pivot_of(x.array(), stats), blank(), blank(), x.numel() / stats.numel()};
  const Array total = blank();
  const Array squares = blank();

  Map sums(x.dtype());
  const auto distance = sums.apply(Formula::Sub, {sums.load(x.array()), sums.load(moments.pivot)});
  sums.store(total, distance);
  sums.store(squares, sums.apply(Formula::Mul, {distance, distance}));
  sums.launch();

  Map means(x.dtype());
  const auto count = means.load(moments.count);
  const auto shift = means.apply(Formula::Div, {means.load(total), count});
  const auto mean_square = means.apply(Formula::Div, {means.load(squares), count});
  const auto variance =
      means.apply(Formula::Sub, {mean_square, means.apply(Formula::Mul, {shift, shift})});
  means.store(moments.shift, shift);
  means.store(moments.variance, means.apply(Formula::Relu, {variance}));
  means.launch();
  return moments;
}

// Each replica fills its own row of a table, so that a sum gathers all rows. All then merge the
// rows in the same way, about the first replica's pivot, and get the same bits.
Moments moments_of_all_replicas(const Moments& own) {
  const Shard& shard = *current_shard;
  const Shape& stats = own.shift.shape();
  const Array blank =
      Array::empty({shard.replicas, 4, stats.numel()}, own.shift.dtype(), own.shift.device());
  const auto cell = [&](int column) {
    return *blank.slice(0, shard.replica, shard.replica + 1)
                .slice(1, column, column + 1)
                .try_reshape(stats);
  };
  kernels::fill(blank, 0);
  kernels::copy(cell(0), own.pivot);
  kernels::copy(cell(1), own.shift);
  kernels::copy(cell(2), own.variance);
  kernels::fill(cell(3), own.count);
  const auto [table, count] = sum_over_replicas(Tensor(blank), own.count);

  const auto column = [&rows = table.array()](int index) {
    return rows.slice(1, index, index + 1);
  };
  const Array pivots = column(0), shifts = column(1), variances = column(2), counts = column(3);
  const Array pivot = pivots.slice(0, shard.lead, shard.lead + 1);

  // A replica without samples has a row of zeros, which must add nothing even to an infinity.
  const auto average = [&, total = count](Map& map, Map::Value values) {
    Array result = Array::empty(pivot.shape(), pivot.dtype(), pivot.device());
    const auto share = map.apply(Formula::Div, {map.load(counts), map.load(total)});
    const auto part = map.apply(Formula::Mul, {values, share});
    map.store(result, map.apply(Formula::Where, {share, part, share}));
    map.launch();
    return result;
  };
  const auto own_shifts = [&](Map& map) {
    const auto between = map.apply(Formula::Sub, {map.load(pivots), map.load(pivot)});
    return map.apply(Formula::Add, {between, map.load(shifts)});
  };
  Map means(pivot.dtype());
  const Array shift = average(means, own_shifts(means));
  Map squares(pivot.dtype());
  const auto spread = squares.apply(Formula::Sub, {own_shifts(squares), squares.load(shift)});
  const Array variance =
      average(squares, squares.apply(Formula::MulAdd, {spread, spread, squares.load(variances)}));
  return {*pivot.try_reshape(stats), *shift.try_reshape(stats), *variance.try_reshape(stats), count,
          true};
}

Moments about(const Array& pivot, Moments moments) {
  const Array shift = Array::empty(pivot.shape(), pivot.dtype(), pivot.device());
  kernels::map(Formula::Normalize, pivot.dtype(), shift, {moments.pivot, pivot, 1, moments.shift});
  moments.shift = shift;
  moments.pivot = pivot;
  return moments;
}

}  // namespace spool
