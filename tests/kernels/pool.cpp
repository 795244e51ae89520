#include "spool/kernels/pool.h"

#include <doctest/doctest.h>

#include <cmath>

#include "kernels/arrays.h"

namespace spool::testing {
namespace {

using std::int64_t;

TEST_CASE("max pooling and its gradient match their definitions in any layout") {
  for (int seed = 0; seed < 300; ++seed) {
    CAPTURE(seed);
    Dice dice(seed);
    const Threads threads(dice.between(1, 3));
    const int axes = static_cast<int>(dice.pick({1, 1, 2, 3}));
    const bool abutting = dice.one_in(2);
    kernels::Window window;
    Shape xs, ys, taps;
    for (int place = 3 - axes; place < 3; ++place) {
      kernels::WindowAxis& axis = window.axes[place];
      axis.size = axis.stride = dice.between(1, 4);
      if (!abutting) axis = {axis.size, dice.between(1, 3), dice.between(1, 2), dice.between(0, 2)};
      xs.push_back(axis.span() + dice.between(0, 12 / axes));
      ys.push_back((xs.back() + 2 * axis.padding - axis.span()) / axis.stride + 1);
      taps.push_back(axis.size);
    }
    const int64_t batch = dice.between(1, 3), channels = dice.pick({1, 3, 8, 13});
    const bool channels_last = dice.one_in(2);
    const DType dtype = dice.real_dtype();
    const auto signal = [&](Shape shape, DType type) {
      shape.insert(0, channels);
      shape.insert(0, batch);
      if (!channels_last) return dice.array(shape, type);
      Values values = dice.values(shape.numel());
      if (type == dtype) values[dice.between(0, shape.numel() - 1)] = NAN;
      Shape strides = contiguous_strides(shape);
      for (int axis = 2; axis < shape.rank(); ++axis) strides[axis] *= channels;
      strides[1] = 1;
      return array_of(values, shape, type).as_strided(shape, strides, 0);
    };
    const Array x = signal(xs, dtype), dx = signal(xs, dtype), y = signal(ys, dtype);
    const Array dy = signal(ys, dtype), winners = signal(ys, DType::Int32);
    kernels::max_pool(y, winners, x, window);
    kernels::max_pool_grad(dx, dy, winners, window);

    const Values values = values_of(x), gradients = values_of(dy);
    Values maxima(y.numel(), -INFINITY), places(y.numel(), -1), returned(x.numel());
    for (int64_t flat = 0; flat < y.numel(); ++flat) {
      const int64_t plane = flat / ys.numel() * xs.numel();
      for (int64_t tap = 0; tap < taps.numel(); ++tap) {
        Shape at = position_of(flat, ys);
        bool inside = true;
        for (int axis = 0; axis < axes; ++axis) {
          const auto& along = window.axes[3 - axes + axis];
          at[axis] = at[axis] * along.stride + position_of(tap, taps)[axis] * along.dilation -
                     along.padding;
          inside = inside && at[axis] >= 0 && at[axis] < xs[axis];
        }
        if (!inside || std::isnan(maxima[flat])) continue;
        const double value = values[plane + flat_of(at, xs)];
        if (value <= maxima[flat]) continue;
        maxima[flat] = value;
        places[flat] = static_cast<double>(flat_of(at, xs));
      }
      if (places[flat] >= 0) returned[plane + std::lround(places[flat])] += gradients[flat];
    }
    REQUIRE(error_between(values_of(y), maxima) == 0);
    REQUIRE(values_of(winners) == places);
    REQUIRE(error_between(values_of(dx), returned) == 0);
  }
}

}  // namespace
}  // namespace spool::testing
