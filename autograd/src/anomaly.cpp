#include "anomaly.h"

#include "checks.h"
#include "spool/autograd/debug.h"
#include "spool/ops.h"

namespace spool::autograd {
namespace {

// As "2 of 6 elements in float32 [2, 3] on cpu, the first at [0, 1]"; empty if there is no NaN.
std::string find_nan(const Tensor& tensor) {
  if (!is_floating(tensor.dtype())) return "";
  const DetectAnomaly paused(false);
  const Tensor flags = isnan(tensor);
  const auto count = sum(flags).item<std::int64_t>();
  if (count == 0) return "";
  return fmt::format("{} of {} elements in {}, the first at {}", count, tensor.numel(),
                     describe(tensor.array()),
                     to_string(position_in(tensor.shape(), argmax(flags).item<std::int64_t>())));
}

}  // namespace

void check_results_for_nan(Results results, std::span<const Source> sources) {
  // A derivative may mask a NaN of its own making, so only the gradients that it gives count.
  if (context().origin.backward) return;
  for (const Tensor& result : results) {
    const std::string found = find_nan(result);
    if (found.empty()) continue;
    for (std::size_t index = 0; index < sources.size(); ++index) {
      const Tensor* input = sources[index].tensor;
      if (input == nullptr) continue;
      // A write has replaced its input by now, so a NaN there may be its own.
      const bool writes = std::string_view(op_name()).ends_with('_');
      if (writes && input->array().storage() == result.array().storage()) continue;
      const std::string earlier = find_nan(*input);
      if (earlier.empty()) continue;
      throw ValueError(
          fmt::format("{} was given a NaN in {}.", op_name(),
                      label({fmt::format("input {}", index).c_str(), *input})),
          {{"NaN", earlier},
           {"written by", to_string(input->array().storage()->last_writer())},
           {"fix", "clean that tensor, or start DetectAnomaly before it is computed"}});
    }
    throw ValueError(fmt::format("{} made a NaN.", op_name()),
                     {{"NaN", found},
                      {"fix",
                       "keep its inputs finite and inside its domain, with clamp() or a lower "
                       "learning rate"}});
  }
}

void check_gradient_for_nan(const Tensor& gradient, const std::string& what,
                            Origin& infinity_from) {
  const DetectAnomaly paused(false);
  if (all(isfinite(gradient)).item<bool>()) return;
  const std::string found = find_nan(gradient);
  if (found.empty()) {
    if (infinity_from.op == nullptr) infinity_from = context().origin;
    return;
  }
  Notes notes = {{"NaN", found},
                 {"fix", "keep inputs away from where a slope is infinite, as in sqrt(x + 1e-12)"}};
  if (infinity_from.op != nullptr)
    notes.push_back({"infinity", "from " + to_string(infinity_from)});
  throw ValueError(
      fmt::format("{}{} made a NaN in {}.", context().origin.backward ? "the derivative of " : "",
                  op_name(), what),
      std::move(notes));
}

}  // namespace spool::autograd
