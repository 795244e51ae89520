#pragma once

// The list of formulas, expanded over scalars.

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "spool/gpu/device.h"
#include "spool/kernels/formulas.h"
#include "spool/kernels/integer_power.h"

namespace spool::gpu::inline SPOOL_TARGET::formulas {

using std::abs, std::cos, std::erf, std::erfc, std::exp, std::floor, std::log, std::log1p, std::pow,
    std::sin, std::sqrt, std::tanh;

__device__ __forceinline__ std::int64_t pow(std::int64_t base, std::int64_t exponent) {
  return kernels::compute_integer_power(base, exponent);
}

template <class V>
__device__ __forceinline__ V select(bool condition, V chosen, V otherwise) {
  return condition ? chosen : otherwise;
}

template <class V>
__device__ __forceinline__ bool is_nan(V value) {
  return value != value;  // NOLINT(misc-redundant-expression)
}

template <class V>
__device__ __forceinline__ V bell(V value) {
  return exp(-value * value);
}

template <kernels::Formula formula, class V>
__device__ __forceinline__ V evaluate(V a, [[maybe_unused]] V b = 0, [[maybe_unused]] V c = 0,
                                      [[maybe_unused]] V d = 0) {
  [[maybe_unused]] const auto truth = [](bool condition) { return V(condition); };
  V result = 0;
#define SPOOL_X(name, arity, expression) \
  if constexpr (formula == kernels::Formula::name) result = V(expression);
  SPOOL_FORMULAS(SPOOL_X)
#undef SPOOL_X
  return result;
}

/// Applies a formula to the first `lanes` lanes. `argument(i)` fetches its ith argument.
template <class V, class Fetch>
__device__ __forceinline__ Pack<V> apply(kernels::Formula formula, int lanes, Fetch argument) {
  const auto each_lane = [&](int arity, auto constant) {
    Pack<V> result = argument(0);
    const Pack<V> b = arity > 1 ? argument(1) : result;
    const Pack<V> c = arity > 2 ? argument(2) : result;
    const Pack<V> d = arity > 3 ? argument(3) : result;
#pragma unroll
    for (int lane = 0; lane < Pack<V>::lanes; ++lane) {
      if (lane >= lanes) break;
      V& value = result.values[lane];
      value = evaluate<decltype(constant)::value>(value, b.values[lane], c.values[lane],
                                                  d.values[lane]);
    }
    return result;
  };

#define SPOOL_X(name, arity, expression) \
  case kernels::Formula::name:           \
    return each_lane(arity, std::integral_constant<kernels::Formula, kernels::Formula::name>());

  if constexpr (std::is_integral_v<V>) {
    switch (formula) {
      SPOOL_EXACT_FORMULAS(SPOOL_X)
      default:
        break;
    }
  } else {
    switch (formula) { SPOOL_FORMULAS(SPOOL_X) }
  }
#undef SPOOL_X
  return {};
}

}  // namespace spool::gpu::inline SPOOL_TARGET::formulas
