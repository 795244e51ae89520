#pragma once

// Compares a plan on a GPU with the same computation in float64 on the CPU.

#include <string>
#include <vector>

#include "gpu/cases.h"
#include "spool/spool.h"

namespace spool::test {

using Tensors = std::vector<Tensor>;
using KernelNames = std::vector<std::string>;

/// The kernel of each launch in the device's last plan. The map interpreter's is "map".
inline KernelNames list_planned_kernels(Device device) {
  const std::string plan = last_plan(device);
  KernelNames names;
  for (auto start = plan.find(" = "); start != std::string::npos; start = plan.find(" = ", start)) {
    start += 3;
    names.push_back(plan.substr(start, plan.find_first_of("<(", start) - start));
  }
  return names;
}

/// Runs `compute` on leaf copies of `values`, as one float32 plan that holds only the results, and
/// returns that plan's kernels.
template <class Compute>
KernelNames check_against_float64(Device device, const Tensors& values, Compute compute,
                                  double tolerance = 1e-5) {
  const auto run = [&](DType dtype, Device target) {
    Tensors leaves;
    for (const Tensor& value : values) {
      leaves.push_back(value.dtype() == DType::Int64
                           ? value.to(target).clone()
                           : value.to(dtype).to(target).clone().requires_grad_());
    }
    synchronize();
    Tensors results = compute(leaves);
    for (Tensor& result : results) result = result.detach();
    synchronize();
    return results;
  };
  const Tensors expected = run(DType::Float64, Device());
  const Tensors actual = run(DType::Float32, device);
  KernelNames names = list_planned_kernels(device);
  const std::string plan = last_plan(device);
  for (std::size_t index = 0; index < actual.size(); ++index) {
    INFO("result ", index, " of ", plan);
    CHECK(matches(actual[index], expected[index], tolerance));
  }
  return names;
}

}  // namespace spool::test
