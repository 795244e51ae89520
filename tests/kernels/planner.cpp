// Fusions and layouts may change the speed only.

#include <doctest/doctest.h>

#include "kernels/arrays.h"
#include "spool/kernels/conv.h"
#include "spool/kernels/map.h"
#include "spool/kernels/matmul.h"
#include "spool/kernels/pool.h"
#include "spool/runtime.h"

namespace spool::testing {
namespace {

using kernels::Formula;
using std::int64_t;

/// Random launches on signals of one shape, some of which are overwritten, dropped or read early.
class RandomProgram {
 public:
  explicit RandomProgram(int seed)
      : dice_(seed), shape_{dice_.between(1, 3), dice_.pick({2, 8, 12}), dice_.pick({1, 8, 12})} {
    for (int count = 0; count < 3; ++count) signals_.push_back(dice_.array(shape_, dtype));
  }

  Values run() {
    for (int64_t steps = dice_.between(2, 25); steps > 0; --steps) {
      step();
      if (dice_.one_in(2) && signals_.size() > 2) signals_.erase(signals_.end() - 2);
      if (dice_.one_in(30)) read(any());
    }
    while (signals_.size() > 2 && !dice_.one_in(4)) signals_.erase(signals_.begin());
    for (const Array& signal : signals_) read(signal);
    return seen_;
  }

 private:
  static constexpr DType dtype = DType::Float64;

  void read(const Array& array) {
    for (const double value : values_of(array)) seen_.push_back(value);
  }
  Array any() {
    return dice_.one_in(2) ? signals_.back() : signals_[dice_.between(0, std::ssize(signals_) - 1)];
  }
  Array fresh() { return signals_.emplace_back(Array::empty(shape_, dtype, {})); }

  void step() {
    const Array a = any(), b = any();
    const int64_t channels = shape_[1];
    const kernels::Convolution same{{{{}, {}, {.size = 3, .padding = 1}}}};
    const Formula formulas[] = {Formula::Add, Formula::Relu, Formula::ReluGate, Formula::Sub,
                                Formula::Tanh};
    const Formula formula = formulas[dice_.between(0, 4)];
    const auto apply = [&](const Array& out, const Array& first, const Array& second) {
      if (arity_of(formula) == 1) return kernels::map(formula, dtype, out, {first});
      kernels::map(formula, dtype, out, {first, second});
    };
    switch (dice_.between(0, 11)) {
      case 0:
        return kernels::conv(fresh(), a, dice_.array({channels, channels, 3}, dtype), {}, same);
      case 1:
        return kernels::conv_input_grad(fresh(), a, dice_.array({channels, channels, 3}, dtype),
                                        same);
      case 2: {
        const Shape flat{shape_[0], channels * shape_[2]};
        const Array rows = dice_.array({flat[0], 2}, dtype);
        return kernels::matmul(*fresh().try_reshape(flat), a.try_reshape(flat).value_or(rows),
                               dice_.array({a.try_reshape(flat) ? flat[1] : 2, flat[1]}, dtype),
                               {});
      }
      case 3: {
        const Array sums = Array::empty({1, channels, dice_.pick({1, shape_[2]})}, dtype, {});
        kernels::copy(sums, a);
        return apply(fresh(), b, sums);
      }
      case 4: {
        const Array narrow = Array::empty(shape_, dice_.one_in(2) ? DType::Bool : DType::Int32, {});
        kernels::map(dice_.one_in(2) ? Formula::Less : Formula::Add, dtype, narrow, {a, 0.3});
        return kernels::map(Formula::Where, dtype, fresh(), {narrow, b, narrow});
      }
      case 5:
        if (a.storage() == b.storage()) return;
        return apply(a.slice(1, 1, channels), a.slice(1, 1, channels), b.slice(1, 0, channels - 1));
      case 6:
        return apply(fresh(), a, channels == shape_[2] ? b.transpose(1, 2) : b.slice(2, 0, 1));
      case 7: {
        const Array winners = Array::empty(shape_, DType::Int32, {});
        const Array pooled = fresh();
        kernels::max_pool(pooled, winners, a, same.window);
        if (dice_.one_in(4)) kernels::map(Formula::Neg, dtype, dice_.one_in(2) ? a : pooled, {b});
        const Array returned = dice_.one_in(4) ? fresh() : Array::empty(shape_, dtype, {});
        kernels::max_pool_grad(returned, b, winners, same.window);
        return kernels::map(Formula::ReluGate, dtype, fresh(), {returned, dice_.one_in(4) ? b : a});
      }
      case 8:
        return apply(a, a, b);
      default:
        return apply(fresh(), a, b);
    }
  }

  Dice dice_;
  Shape shape_;
  std::vector<Array> signals_;
  Values seen_;
};

TEST_CASE("a planned program gives the values of an eager one") {
  const bool was_eager = is_eager();
  for (int seed = 0; seed < 2000; ++seed) {
    CAPTURE(seed);
    set_eager(true);
    const Values expected = RandomProgram(seed).run();
    set_eager(false);
    REQUIRE(error_between(RandomProgram(seed).run(), expected) < 1e-11);
  }
  set_eager(was_eager);
}

TEST_CASE("a packed weight is reused only while its values stand") {
  for (const int64_t channels : {4, 32}) {
    Dice dice(0);
    const Array x = dice.array({2, channels, 200}, DType::Float32);
    const Array both =
        array_of(dice.values(2 * channels * channels * 3), {2, channels, channels, 3});
    const auto convolve = [&](const Array& weight) {
      const Array y = Array::empty({2, channels, 198}, DType::Float32, {});
      kernels::conv(y, x, weight, {}, {{{{}, {}, {.size = 3}}}});
      return values_of(y);
    };
    const auto check_thrice = [&](int64_t which) {
      const Array weight = both.slice(0, which, which + 1).squeeze(0);
      const Values results[] = {convolve(weight), convolve(weight), convolve(weight)};
      const Values expected = convolve(array_of(values_of(weight), weight.shape()));
      for (const Values& result : results) CHECK(result == expected);
      convolve(weight);
      convolve(weight);
    };
    check_thrice(0);
    check_thrice(1);
    kernels::map(Formula::Neg, DType::Float32, both, {both});
    synchronize();
    check_thrice(1);
    const RawAccess raw(both.storage(), Access::Write);
    check_thrice(0);
    *static_cast<float*>(raw.data()) = 100;
    check_thrice(0);
  }
}

TEST_CASE("a product, a residual, relu, a chain and its sum run as two kernels") {
  if (is_eager()) return;
  Dice dice(0);
  const auto matrix = [] { return Array::empty({20, 20}, DType::Float32, {}); };
  const Array x = dice.array({20, 20}, DType::Float32);
  const Array total = Array::empty({}, DType::Float32, {});
  {
    const Array product = matrix(), sum = matrix(), scaled = matrix();
    kernels::matmul(product, x, x, {});
    kernels::map(Formula::Add, DType::Float32, sum, {x, product});
    kernels::map(Formula::Relu, DType::Float32, sum, {sum});
    kernels::map(Formula::Mul, DType::Float32, scaled, {sum, 2});
    kernels::copy(total, scaled);
    kernels::fill(matrix(), 1);
  }
  synchronize();
  CHECK(last_plan().starts_with("6 launches as 2 kernels"));
}

}  // namespace
}  // namespace spool::testing
