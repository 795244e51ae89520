#include "spool/kernels/rows.h"

#include <fmt/core.h>

#include "spool/error.h"
#include "spool/kernels/optional.h"

namespace spool::kernels {
namespace {

void throw_bad_target(const Fault& fault) {
  throw ValueError(
      fmt::format("row {} has the target {}, but {} classes are numbered 0 to {}.", fault.position,
                  fault.value, fault.limit, fault.limit - 1),
      {{"fix",
        "number the classes from 0, give the last layer one output for each class, and "
        "mark rows to ignore with ignore_index"}});
}

}  // namespace

constinit Kernel softmax_kernel{.name = "softmax", .any_strides = true};
constinit Kernel cross_entropy_kernel{
    .name = "cross_entropy", .throw_fault = throw_bad_target, .any_strides = true};
constinit Kernel reduced_cross_entropy_kernel{.name = "reduced_cross_entropy",
                                              .throw_fault = throw_bad_target};
constinit Kernel extreme_kernel{.name = "extreme", .any_strides = true};

void softmax(SoftmaxForm form, const Array& y, const Array& x) {
  submit(softmax_kernel, {&x}, {&y}, form);
}

void cross_entropy(const Array& losses, const Array& slopes, const Array& logits,
                   const Array& targets, std::int64_t ignored) {
  submit(cross_entropy_kernel, {&logits, &targets}, {&losses, &slopes}, std::int64_t{0}, {ignored});
}

bool supports_reduced_cross_entropy(const Array& logits, const Array& targets) {
  // Each block counts all targets, and with more rows the launches that it saves matter little.
  constexpr std::int64_t max_rows = 2048;
  return runs_on(reduced_cross_entropy_kernel, logits.device()) &&
         logits.dtype() == DType::Float32 && logits.rank() == 2 && logits.numel() > 0 &&
         logits.shape()[0] <= max_rows && logits.shape()[1] <= max_reduced_classes &&
         logits.is_contiguous() && targets.is_contiguous();
}

void extreme(Extreme which, const Array& values, const Array& indices, const Array& x) {
  submit(extreme_kernel, {&x}, {&values, &indices}, which);
}

}  // namespace spool::kernels
