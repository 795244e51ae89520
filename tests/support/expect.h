#pragma once

// Predicates for CHECK that explain themselves when they fail.

#include <doctest/doctest.h>

#include <cmath>
#include <initializer_list>
#include <sstream>
#include <string>
#include <vector>

#include "spool/tensor.h"

namespace spool::test {

/// True if it has no complaint. doctest prints the complaint.
struct Verdict {
  std::string complaint;
  explicit operator bool() const { return complaint.empty(); }
  friend std::ostream& operator<<(std::ostream& out, const Verdict& verdict) {
    return out << verdict.complaint;
  }
};

/// Whether each element is within tolerance * (1 + |expected|). NaN and infinities must match.
inline Verdict near(const Tensor& actual, const std::vector<double>& expected,
                    double tolerance = 1e-5) {
  if (!actual.defined()) return {"the tensor is undefined"};
  const std::vector<double> values = actual.to_vector<double>();
  std::ostringstream text;
  text.precision(10);
  if (values.size() != expected.size()) {
    text << values.size() << " elements, expected " << expected.size();
    return {text.str()};
  }
  for (std::size_t at = 0; at < values.size(); ++at) {
    const double value = values[at];
    const double wanted = expected[at];
    if (value == wanted || (std::isnan(value) && std::isnan(wanted))) continue;
    if (std::isfinite(wanted) && std::abs(value - wanted) <= tolerance * (1 + std::abs(wanted))) {
      continue;
    }
    text << "element " << at << " is " << value << ", expected " << wanted;
    break;
  }
  return {text.str()};
}

/// As near(), and the shapes must be equal.
inline Verdict matches(const Tensor& actual, const Tensor& expected, double tolerance = 1e-5) {
  if (actual.defined() && actual.shape() != expected.shape()) {
    return {"shape " + to_string(actual.shape()) + ", expected " + to_string(expected.shape())};
  }
  return near(actual, expected.to_vector<double>(), tolerance);
}

/// Whether `action` throws an E whose message has all the phrases.
template <class E, class Action>
Verdict throws(Action action, std::initializer_list<std::string> phrases = {}) {
  try {
    action();
  } catch (const E& error) {
    const std::string message = error.what();
    for (const std::string& phrase : phrases) {
      if (message.find(phrase) != std::string::npos) continue;
      std::ostringstream text;
      text << "no \"" << phrase << "\" in:\n" << message;
      return {text.str()};
    }
    return {};
  } catch (const std::exception& error) {
    return {std::string("another type of error:\n") + error.what()};
  }
  return {"nothing was thrown"};
}

}  // namespace spool::test

/// CHECK_ERROR(ShapeError, a + b, "[2, 3]", "do not broadcast")
#define CHECK_ERROR(Type, expression, ...) \
  CHECK(::spool::test::throws<Type>([&] { (void)(expression); }, {__VA_ARGS__}))
