// Follows a replica's samples from launch to launch.

#include <fmt/core.h>

#include "member.h"
#include "spool/kernels/map.h"
#include "spool/queue.h"

namespace spool::parallel {
namespace {

[[noreturn]] void throw_crossed(const Array& a, int axis_of_a, const Array& b, int axis_of_b) {
  throw ShapeError(
      fmt::format(
          "{} pairs the samples on axis {} of {} with those on axis {} of {}, but a replica "
          "has only some of the batch.",
          context().origin.op, axis_of_a, to_string(a.shape()), axis_of_b, to_string(b.shape())),
      {{"note", "a random tensor counts as samples if its first size is the replica's count"},
       {"fix",
        "compare samples outside the replicas; draw noise that all samples share before the call, "
        "and pass it as parallel::shared()"}});
}

}  // namespace

// An output has its samples where an input has them, if that axis has kept its size. Elementwise
// kernels broadcast, so axes are counted from the last.
void Member::pass_on_split(const Request& request) const {
  const bool elementwise = request.kernel == &kernels::map_kernel;
  bool any_split = false;
  const Array* guide = nullptr;
  SampleAxis samples;
  for (const Array* input : request.inputs) {
    if (!input->defined() || !is_split(*input)) continue;
    any_split = true;
    const SampleAxis own = sample_axis(*input);
    if (!own) continue;
    if (guide == nullptr) {
      guide = input;
      samples = own;
    } else if (elementwise && !in_backward &&
               input->rank() - own.axis != guide->rank() - samples.axis) {
      throw_crossed(*guide, samples.axis, *input, own.axis);
    }
  }
  for (const Array* output : request.outputs) {
    if (!any_split || !output->defined()) continue;
    const bool comparable = guide != nullptr && (elementwise || output->rank() == guide->rank());
    const int axis = comparable ? samples.axis + output->rank() - guide->rank() : -1;
    const bool kept = axis >= 0 && output->shape()[axis] == guide->shape()[samples.axis];
    mark_split(*output, kept ? SampleAxis{axis, samples.rows} : SampleAxis());
  }
}

}  // namespace spool::parallel
