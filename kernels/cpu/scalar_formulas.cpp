// The loops of all types but float32, which the compiler may vectorise for the baseline instruction
// set.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "cpu/simd/formulas.h"
#include "spool/kernels/integer_power.h"

namespace spool::cpu {
namespace {

using std::cos, std::erf, std::erfc, std::exp, std::floor, std::log, std::log1p, std::sin,
    std::sqrt, std::tanh;

template <class V>
struct Scalars {
  static V select(bool condition, V yes, V no) { return condition ? yes : no; }
  static V truth(bool condition) { return condition ? 1 : 0; }
  static int is_nan(V a) { return std::isnan(a); }
  static V bell(V a) { return exp(-a * a); }
  static V abs(V a) { return a <= 0 ? V(0) - a : a; }
  static V pow(V base, V exponent) {
    if constexpr (std::is_integral_v<V>) {
      return static_cast<V>(kernels::compute_integer_power(base, exponent));
    } else {
      return std::pow(base, exponent);
    }
  }

#define SPOOL_X(name, arity, expression)                                                      \
  static void name(V* out, const V* as, const V* bs, const V* cs, const V* ds, Index count) { \
    for (Index at = 0; at < count; ++at) {                                                    \
      [[maybe_unused]] const V a = as[at], b = (arity) > 1 ? bs[at] : 0,                      \
                               c = (arity) > 2 ? cs[at] : 0, d = (arity) > 3 ? ds[at] : 0;    \
      out[at] = (expression);                                                                 \
    }                                                                                         \
  }
  SPOOL_FORMULAS(SPOOL_X)
#undef SPOOL_X

  static FormulaLoop<V> loop_of(kernels::Formula formula) {
#define SPOOL_X(name, arity, expression) name,
    if constexpr (std::is_integral_v<V>) {
      static constexpr FormulaLoop<V> table[] = {SPOOL_EXACT_FORMULAS(SPOOL_X)};
      return table[static_cast<int>(formula)];
    } else {
      static constexpr FormulaLoop<V> table[] = {SPOOL_FORMULAS(SPOOL_X)};
      return table[static_cast<int>(formula)];
    }
#undef SPOOL_X
  }

  static void row_sums(V* out, const V* values, Index rows, Index columns) {
    for (Index row = 0; row < rows; ++row, values += columns) {
      out[row] = std::reduce(values, values + columns);
    }
  }
};

}  // namespace

template <class T>
const Loops<T>& loops() {
  static constexpr Loops<T> all{Scalars<T>::loop_of, Scalars<T>::row_sums};
  return all;
}

template const Loops<double>& loops();
template const Loops<Index>& loops();
template const Loops<std::uint8_t>& loops();

}  // namespace spool::cpu
