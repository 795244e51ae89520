#pragma once

// Toom-Cook matrices: evaluate at a few points and at infinity, multiply, and interpolate.

#include <array>

namespace spool::cpu::winograd {

template <int rows, int columns>
using Matrix = std::array<std::array<float, columns>, rows>;

/// Small numbers, their opposites and their reciprocals keep the rounding errors low.
inline constexpr double points[] = {0, 1, -1, 2, -0.5, 0.5, -2};

/// Row i holds the powers of point i, and the last row takes the leading coefficient.
template <int size, int terms>
constexpr Matrix<size, terms> evaluation(bool normalised) {
  Matrix<size, terms> matrix{};
  for (int row = 0; row + 1 < size; ++row) {
    double power = 1;
    for (int other = 0; normalised && other + 1 < size; ++other) {
      if (other != row) power /= points[row] - points[other];
    }
    for (float& entry : matrix[row]) {
      entry = static_cast<float>(power);
      power *= points[row];
    }
  }
  matrix[size - 1][terms - 1] = 1;
  return matrix;
}

/// Row i holds the polynomial whose roots are all the points but i.
template <int size>
constexpr Matrix<size, size> interpolation() {
  Matrix<size, size> matrix{};
  for (int row = 0; row < size; ++row) {
    matrix[row][0] = 1;
    for (int root = 0; root + 1 < size; ++root) {
      for (int power = size - 1; root != row && power >= 0; --power) {
        const double lower = power > 0 ? matrix[row][power - 1] : 0;
        matrix[row][power] = static_cast<float>(lower - points[root] * matrix[row][power]);
      }
    }
  }
  return matrix;
}

template <int taps>
struct Matrices {
  static constexpr int size = taps + 3;
  static constexpr auto input = interpolation<size>();
  static constexpr auto weight = evaluation<size, taps>(true);
  static constexpr auto output = evaluation<size, 4>(false);
};

}  // namespace spool::cpu::winograd
