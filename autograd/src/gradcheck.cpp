#include <cmath>
#include <limits>

#include "checks.h"
#include "spool/autograd/debug.h"
#include "spool/autograd/grad.h"
#include "spool/ops.h"

namespace spool {
namespace {

using Tensors = std::vector<Tensor>;
using Checked = std::function<Tensor(const Tensors&)>;

// Copies, so that the function sees leaves and the caller's tensors stay as they are.
Tensors fresh_leaves(const Tensors& inputs) {
  Tensors leaves;
  for (const Tensor& input : inputs) {
    leaves.push_back(input.defined() ? input.detach().clone().requires_grad_(input.requires_grad())
                                     : input);
  }
  return leaves;
}

Tensor call(const Checked& function, const Tensors& inputs) {
  const UserCode user_code;
  return function(inputs);
}

Tensor gradient_or_zeros(const Tensor& y, const Tensor& x, GradOptions options) {
  options.allow_unused = true;
  const Tensor gradient = y.requires_grad() ? grad(y, {x}, options)[0] : Tensor();
  return gradient.defined() ? gradient : zeros_like(x);
}

// Row r holds the derivatives of output element r.
std::vector<std::vector<double>> jacobian_from_tape(const Tensor& y, const Tensor& x) {
  if (static_cast<double>(y.numel()) * static_cast<double>(x.numel()) > 0x1p24) {
    throw ValueError(fmt::format("gradcheck takes up to 2^24 derivatives, not {} times {}.",
                                 y.numel(), x.numel()),
                     {{"fix", "check the function on smaller tensors"}});
  }
  std::vector<std::vector<double>> rows;
  for (std::int64_t row = 0; row < y.numel(); ++row) {
    const Tensor one = zeros_like(y);
    one.flatten().select(0, row).fill_(1);
    rows.push_back(
        gradient_or_zeros(y, x, {.gradient = one, .retain_graph = true}).to_vector<double>());
  }
  return rows;
}

void compare(const Checked& function, const Tensors& inputs, std::size_t input,
             const GradcheckOptions& options, const std::string& output_name) {
  const Tensors leaves = fresh_leaves(inputs);
  const Tensor y = call(function, leaves);
  check_dtype({"the result", y}, DType::Float64);
  const auto rows = jacobian_from_tape(y, leaves[input]);

  for (std::int64_t column = 0; column < inputs[input].numel(); ++column) {
    const auto moved = [&](double distance) {
      const Tensors nudged = fresh_leaves(inputs);
      nudged[input].detach().flatten().select(0, column).add_(distance);
      const Tensor result = call(function, nudged);
      check_shape({"every result", result}, y.shape());
      return result.to_vector<double>();
    };
    const std::vector<double> above = moved(options.eps);
    const std::vector<double> below = moved(-options.eps);
    for (std::size_t row = 0; row < rows.size(); ++row) {
      const double difference = (above[row] - below[row]) / (2 * options.eps);
      const double error = std::abs(rows[row][column] - difference);
      if (std::isfinite(error) && error <= options.atol + options.rtol * std::abs(difference)) {
        continue;
      }
      throw AutogradError(
          "gradcheck found a derivative that does not match its finite difference.",
          {{"of", fmt::format("{} at {}", output_name, to_string(position_in(y.shape(), row)))},
           {"by", fmt::format("input {} at {}", input,
                              to_string(position_in(inputs[input].shape(), column)))},
           {"backward", fmt::format("{:.8g}", rows[row][column])},
           {"difference", fmt::format("{:.8g}", difference)},
           {"fix", "correct the backward; or, at a kink such as relu's at 0, move the input"}});
    }
  }
}

// sum(y * weights) for fixed, unequal weights. They come from no generator, so checking draws
// nothing.
Tensor weighted_total(const Tensor& y) {
  return sum(y * (cos(arange(y.numel(), {y.dtype(), y.device()})) + 1.5).reshape(y.shape()));
}

}  // namespace

bool gradcheck(const Checked& function, const Tensors& inputs, const GradcheckOptions& options,
               Where where) {
  const OpScope scope("gradcheck", where);
  const GradMode recording(true);
  check_range("eps", options.eps, std::numeric_limits<double>::min(), 1);
  std::vector<std::size_t> learned;
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    if (!inputs[index].defined() || !inputs[index].requires_grad()) continue;
    check_dtype({fmt::format("input {}", index).c_str(), inputs[index]}, DType::Float64);
    learned.push_back(index);
  }
  if (learned.empty()) {
    throw AutogradError("gradcheck has nothing to check: no input requires grad.",
                        {{"fix", "call requires_grad_() on the inputs to check"}});
  }

  for (const std::size_t input : learned) compare(function, inputs, input, options, "the result");
  if (!options.second_order) return true;
  for (const std::size_t first : learned) {
    // Squaring makes the incoming gradient depend on the inputs too, as it does in a real network.
    const Checked gradient = [&](const Tensors& at) {
      const Tensor y = function(at);
      return gradient_or_zeros(weighted_total(y + square(y)), at[first], {.create_graph = true});
    };
    for (const std::size_t input : learned) {
      compare(gradient, inputs, input, options, fmt::format("the gradient of input {}", first));
    }
  }
  return true;
}

}  // namespace spool
