#include "spool/kernels/index.h"

#include <fmt/core.h>

#include "spool/error.h"
#include "spool/kernels/map.h"

namespace spool::kernels {
namespace {

void throw_bad_index(const Fault& fault) {
  throw ValueError(
      fmt::format("index {} is outside an axis of size {}.", fault.value, fault.limit),
      {{"fix", fmt::format("keep every index in 0 to {}; an embedding needs a row for each",
                           fault.limit - 1)}});
}

/// The dtype in which `target` accumulates lines of `term_count` terms.
DType select_total_dtype(const Array& target, std::int64_t term_count, int axis, Indices indices) {
  const DType dtype = target.dtype();
  if (indices == Indices::Distinct || term_count == 1 || target.numel() == 0) return dtype;
  if (!target.device().is_cpu()) return compute_type(dtype);
  if (!is_floating(dtype)) return dtype;
  // The CPU adds terms one by one, so a float32 total that gets very many would drift.
  const bool has_many_terms = term_count >= 4096 * target.shape()[axis] || term_count >= 1 << 21;
  return has_many_terms ? DType::Float64 : compute_type(dtype);
}

}  // namespace

constinit Kernel gather_kernel{
    .name = "gather", .throw_fault = throw_bad_index, .any_strides = true};
constinit Kernel scatter_add_kernel{
    .name = "scatter_add", .throw_fault = throw_bad_index, .any_strides = true};

void gather(const Array& output, const Array& source, const Array& index, int axis) {
  submit(gather_kernel, {&source, &index}, {&output}, std::int64_t{axis});
}

void scatter_add(const Array& target, const Array& values, const Array& index, int axis,
                 Indices indices) {
  if (index.numel() == 0) return target.storage()->mark_written();
  const auto add_to = [&](const Array& totals) {
    submit(scatter_add_kernel, {&values, &index, &totals}, {&totals},
           ScatterAttributes{axis, indices});
  };
  const DType dtype = select_total_dtype(target, index.shape()[axis], axis, indices);
  if (dtype == target.dtype()) return add_to(target);
  const Array totals = Array::empty(target.shape(), dtype, target.device());
  copy(totals, target);
  add_to(totals);
  copy(target, totals);
}

}  // namespace spool::kernels
