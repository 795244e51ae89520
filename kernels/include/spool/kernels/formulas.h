#pragma once

#include <cstdint>

// Every elementwise formula, as X(name, number of arguments, expression in a, b, c and d).
// Each back end expands this list over its own value type V, a scalar or a vector, for which it
// supplies arithmetic, comparisons, `|` and `&` on their results, and the functions named here.
// They are in cpu/simd/float_lanes.h, cpu/scalar_formulas.cpp and cuda/map_formulas.cuh.
// A truth value is 0 or 1.

/// Formulas for int64 as well as for float32 and float64.
#define SPOOL_EXACT_FORMULAS(X)                                     \
  X(Copy, 1, a)                                                     \
  X(Add, 2, a + b)                                                  \
  X(Sub, 2, a - b)                                                  \
  X(Mul, 2, (a) * (b))                                              \
  X(MulAdd, 3, (a) * (b) + c)                                       \
  X(Pow, 2, pow(a, b))                                              \
  X(Neg, 1, -a)                                                     \
  X(Abs, 1, abs(a))                                                 \
  X(Sign, 1, truth(a > V(0)) - truth(a < V(0)))                     \
  X(Maximum, 2, select((a > b) | is_nan(a), a, b))                  \
  X(Minimum, 2, select((a < b) | is_nan(a), a, b))                  \
  X(Equal, 2, truth(a == b))                                        \
  X(NotEqual, 2, truth(a != b))                                     \
  X(Less, 2, truth(a < b))                                          \
  X(LessEqual, 2, truth(a <= b))                                    \
  X(Where, 3, select(a != V(0), b, c))                              \
  X(Relu, 1, select(a <= V(0), V(0), a))                            \
  /* The gradient a, let through where relu's output b is not 0. */ \
  X(ReluGate, 2, select(b <= V(0), V(0), a))

/// a + (b - a) * c, computed from the nearer end so that both ends are exact.
#define SPOOL_LERP (select(c < V(0.5), a, b) + (b - a) * select(c < V(0.5), c, c - V(1)))

/// Formulas for float32 and float64 only.
#define SPOOL_REAL_FORMULAS(X)                                                           \
  X(Div, 2, a / b)                                                                       \
  X(Sqrt, 1, sqrt(a))                                                                    \
  X(Rsqrt, 1, V(1) / sqrt(a))                                                            \
  X(Exp, 1, exp(a))                                                                      \
  X(Log, 1, log(a))                                                                      \
  X(Log1p, 1, log1p(a))                                                                  \
  X(Tanh, 1, tanh(a))                                                                    \
  X(Sigmoid, 1, V(1) / (V(1) + exp(-a)))                                                 \
  X(Erf, 1, erf(a))                                                                      \
  X(Sin, 1, sin(a))                                                                      \
  X(Cos, 1, cos(a))                                                                      \
  X(Softplus, 1, select(a > V(0), a, V(0)) + log1p(exp(-abs(a))))                        \
  X(Gelu, 1, (a) * (V(0.5) * erfc((a) * V(-0.70710678118654752))))                       \
  /* a, times the slope of gelu at b times the root of 2. */                             \
  X(GeluGate, 2, (a) * (V(0.5) * erfc(-b) + (b) * V(0.56418958354775629) * bell(b)))     \
  /* The smooth L1 loss of the error a: quadratic below b, whose inverse is c. */        \
  X(Huber, 3, select(abs(a) < b, (a) * (a) * (c) * V(0.5), abs(a) - (b) * V(0.5)))       \
  /* a, times the slope c where b is not positive. */                                    \
  X(LeakyGate, 3, select(b > V(0), a, (a) * (c)))                                        \
  X(Floor, 1, floor(a))                                                                  \
  X(Lerp, 3, SPOOL_LERP)                                                                 \
  /* Lerp, but a * (1 - c) + b * c where b - a is not finite. */                         \
  X(MovingAverage, 3,                                                                    \
    select(is_nan((b - a) * V(0)), select(c < V(1), (a) * (V(1) - c), V(0)) + (b) * (c), \
           SPOOL_LERP))                                                                  \
  X(SquaredDifference, 2, (a - b) * (a - b))                                             \
  X(ScaledDifference, 3, (a - b) * (c))                                                  \
  /* A norm layer: value a, centre b, scale c, shift d. */                               \
  X(Normalize, 4, (a - b) * (c) + d)                                                     \
  /* Moves the mean square a towards the square of b, at rate c. */                      \
  X(LerpSquare, 3, a + ((b) * (b) - a) * (c))                                            \
  /* Adam's direction: mean a, mean square b, its bias correction c, epsilon d. */       \
  X(AdamDirection, 4, a / (sqrt(b) * (c) + d))

#define SPOOL_FORMULAS(X) SPOOL_EXACT_FORMULAS(X) SPOOL_REAL_FORMULAS(X)

namespace spool::kernels {

enum class Formula : std::uint8_t {
#define SPOOL_X(name, arity, expression) name,
  SPOOL_FORMULAS(SPOOL_X)
#undef SPOOL_X
};

int arity_of(Formula formula);
const char* to_string(Formula formula);

/// Whether it is one of SPOOL_EXACT_FORMULAS.
bool is_exact(Formula formula);

}  // namespace spool::kernels
