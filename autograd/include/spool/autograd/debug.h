#pragma once

// Finding out why a gradient is wrong.

#include <functional>
#include <vector>

#include "spool/tensor.h"

namespace spool {

/// While it lives, the first op or derivative on this thread that makes a NaN throws ValueError.
/// Every op then waits for its result, so it is slow.
class [[maybe_unused]] DetectAnomaly {
 public:
  [[nodiscard]] explicit DetectAnomaly(bool enabled = true)
      : was_enabled_(std::exchange(context().detect_anomaly, enabled)) {}
  ~DetectAnomaly() { context().detect_anomaly = was_enabled_; }
  DetectAnomaly(const DetectAnomaly&) = delete;
  DetectAnomaly& operator=(const DetectAnomaly&) = delete;

 private:
  bool was_enabled_;
};

struct GradcheckOptions {
  double eps = 1e-6;  ///< How far each input is moved, up and down.
  double atol = 1e-5;
  double rtol = 1e-3;
  bool second_order = false;  ///< Also checks the derivatives of the gradients.
};

/// Compares each derivative of `function` with a finite difference, for the inputs that require
/// grad, which must be float64. Returns true, or throws AutogradError at the first that differs.
/// It runs the function twice for each input element, and refuses more than 2^24 derivatives.
bool gradcheck(const std::function<Tensor(const std::vector<Tensor>&)>& function,
               const std::vector<Tensor>& inputs, const GradcheckOptions& options = {},
               Where where = Where::current());

}  // namespace spool
