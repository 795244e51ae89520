#pragma once

// A float64 reference that bounds each element's error by that element's own terms.

#include "support/expect.h"

namespace spool::test {

class TermSums {
 public:
  explicit TermSums(std::int64_t count) : sums_(count), magnitudes_(count) {}

  void add(std::int64_t index, double term) {
    sums_[index] += term;
    magnitudes_[index] += std::abs(term);
  }

  /// Whether each element is within `tolerance` times the sum of its terms' magnitudes. So an
  /// element without nonzero terms must be 0. NaN and infinities must match.
  Verdict check(const Tensor& actual, double tolerance) const {
    const std::vector<double> values = actual.to_vector<double>();
    if (values.size() != sums_.size()) return {"the element counts differ"};
    for (std::size_t index = 0; index < values.size(); ++index) {
      const double value = values[index];
      const double expected = sums_[index];
      if (value == expected || (std::isnan(value) && std::isnan(expected))) continue;
      const double bound = tolerance * magnitudes_[index];
      if (std::isfinite(expected) && std::abs(value - expected) <= bound) continue;
      std::ostringstream text;
      text.precision(10);
      text << "element " << index << " is " << value << ", expected " << expected << " within "
           << bound;
      return {text.str()};
    }
    return {};
  }

 private:
  std::vector<double> sums_, magnitudes_;
};

}  // namespace spool::test
