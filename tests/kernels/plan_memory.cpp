// A plan keeps few temporaries apart, and its results are right all the same.

#include <doctest/doctest.h>

#include "kernels/arrays.h"
#include "spool/kernels/conv.h"
#include "spool/kernels/map.h"
#include "spool/kernels/matmul.h"
#include "spool/runtime.h"

namespace spool::testing {
namespace {

using kernels::Formula;
using std::int64_t;

Array blank(const Shape& shape) { return Array::empty(shape, DType::Float32, {}); }

/// The values of `program`'s result, and the bytes that running it needs beside that result.
template <class Program>
std::pair<Values, std::size_t> run(bool eager, Program program) {
  const bool was_eager = is_eager();
  set_eager(eager);
  synchronize();
  reset_peak_memory();
  const Array result = program();
  const Values values = values_of(result);
  set_eager(was_eager);
  return {values, memory_stats().peak_in_use - memory_stats().in_use};
}

TEST_CASE("a gated product takes its gate's memory if it can, and is right either way") {
  for (int seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    Dice dice(seed);
    const Threads threads(dice.between(1, 3));
    const int64_t rows = dice.pick({1, 7, 50});
    const int64_t depth = dice.pick({3, 100, 700});
    const int64_t columns = dice.pick({5, 19, 70});
    const bool convolves = dice.one_in(2);
    const Shape shape = convolves ? Shape{2, columns, rows} : Shape{rows, columns};
    const Array a =
        dice.array(convolves ? Shape{2, depth, rows} : Shape{rows, depth}, DType::Float32);
    const Array b =
        dice.array(convolves ? Shape{depth, columns, 3} : Shape{depth, columns}, DType::Float32);
    const Array source = dice.array(shape, DType::Float32);
    const auto program = [&] {
      const Array gate = blank(shape), product = blank(shape), gated = blank(shape);
      kernels::map(Formula::Relu, DType::Float32, gate, {source});
      if (convolves) {
        kernels::conv_input_grad(product, a, b, {{{{}, {}, {.size = 3, .padding = 1}}}});
      } else {
        kernels::matmul(product, a, b, {});
      }
      kernels::map(Formula::ReluGate, DType::Float32, gated, {product, gate});
      Array total = blank({shape.back()});
      kernels::copy(total, gated);
      return total;
    };
    CHECK(error_between(run(false, program).first, run(true, program).first) < 1e-5);
  }
}

TEST_CASE("a long chain of maps runs in one buffer") {
  const Array x = Dice(0).array({100, 100}, DType::Float32);
  const auto program = [&] {
    Array y = x;
    for (int count = 0; count < 100; ++count) {
      const Array next = blank(x.shape());
      kernels::map(Formula::Tanh, DType::Float32, next, {y});
      y = next;
    }
    Array corner = blank({1, 1});
    kernels::copy(corner, y.slice(0, 99, 100).slice(1, 99, 100));
    return corner;
  };
  const auto [values, bytes] = run(false, program);
  CHECK(error_between(values, run(true, program).first) < 1e-6);
  CHECK(bytes == x.numel() * sizeof(float));
}

TEST_CASE("temporaries lie in a result that is not yet written") {
  const Array x = Dice(0).array({32, 32}, DType::Float32);
  const auto program = [&] {
    const Array square = blank({32, 32}), cube = blank({32, 32}), column = blank({32, 1});
    kernels::matmul(square, x, x, {});
    kernels::matmul(cube, square, x, {});
    kernels::matmul(column, cube, x.slice(1, 0, 1), {});
    Array result = blank({2, 32, 32});
    kernels::copy(result, column);
    return result;
  };
  const auto [values, bytes] = run(false, program);
  CHECK(error_between(values, run(true, program).first) < 1e-6);
  CHECK(bytes == 32 * sizeof(float));
}

}  // namespace
}  // namespace spool::testing
