#include "spool/kernels/norm.h"

#include <algorithm>

#include "cpu/platform.h"
#include "cpu/simd/norm.h"
#include "spool/kernels/convert.h"

namespace spool::cpu {
namespace {

using kernels::norm_moments;

/// A row is one group of one sample.
struct NormSizes {
  explicit NormSizes(const Shape& x)
      : groups(x[1]),
        channels(x[2]),
        points(x[3]),
        rows(x[0] * groups),
        parts(parts_for(1.0 * x.numel() + 100.0 * rows, rows)) {}

  Index start(Index row) const { return row * channels * points; }
  Index first_channel(Index row) const { return groups == 1 ? 0 : row % groups * channels; }

  template <class T>
  NormGroup<T> group(const Arguments& arguments, Index row) const {
    return {arguments.input<T>(0) + start(row), arguments.input<T>(1) + first_channel(row),
            channels, points};
  }

  Index groups, channels, points, rows;
  int parts;
};

template <class T>
Routine prepare_norm(const Launch& launch) {
  return {[sizes = NormSizes(launch.inputs[0].shape)](const Arguments& arguments) {
    const auto forward = norm_loops<T>().forward;
    const auto eps = arguments.scalars[0].to<double>();
    parallel(sizes.parts, [&](int part) {
      const Range rows = share(sizes.rows, part, sizes.parts);
      for (Index row = rows.begin; row < rows.end; ++row) {
        forward(sizes.group<T>(arguments, row), arguments.input<T>(2) + sizes.first_channel(row),
                eps, arguments.output<T>(0) + sizes.start(row),
                arguments.output<T>(1) + row * norm_moments);
      }
    });
  }};
}

// Each part sums the gradients of weight and bias, side by side: in T over a few samples, and
// those sums in float64.
template <class T>
Routine prepare_norm_grad(const Launch& launch) {
  const NormSizes sizes(launch.inputs[0].shape);
  const Index width = sizes.groups * sizes.channels;
  const Index pitch = round_up(2 * width, 8);
  Workspace workspace;
  workspace.shared.add<double>(sizes.parts * pitch);
  workspace.each.add<T>(2 * width);
  const auto run = [=](const Arguments& arguments) {
    const auto backward = norm_loops<T>().backward;
    auto* all_totals = static_cast<double*>(arguments.workspace);
    parallel(sizes.parts, [&](int part) {
      double* totals = all_totals + part * pitch;
      auto* sums = static_cast<T*>(workspace.of_part(arguments, part));
      std::fill_n(totals, 2 * width, 0);
      const Range rows = share(sizes.rows, part, sizes.parts);
      for (Index row = rows.begin; row < rows.end;) {
        std::fill_n(sums, 2 * width, 0);
        for (const Index end = std::min(row + 64 * sizes.groups, rows.end); row < end; ++row) {
          T* dweight = sums + sizes.first_channel(row);
          backward(sizes.group<T>(arguments, row), arguments.input<T>(2) + sizes.start(row),
                   arguments.input<T>(3) + row * norm_moments,
                   arguments.output<T>(0) + sizes.start(row), dweight, dweight + width);
        }
        for (Index at = 0; at < 2 * width; ++at) totals[at] += sums[at];
      }
    });
    for (int part = 1; part < sizes.parts; ++part) {
      for (Index at = 0; at < 2 * width; ++at) all_totals[at] += all_totals[part * pitch + at];
    }
    std::copy_n(all_totals, width, arguments.output<T>(1));
    std::copy_n(all_totals + width, width, arguments.output<T>(2));
  };
  return {run, workspace.bytes(sizes.parts)};
}

}  // namespace

void install_norm() {
  kernels::norm_kernel.implement(DeviceType::Cpu, [](const Launch& launch) {
    return kernels::with_real_type(launch.inputs[0].dtype,
                                   [&]<class T>(T) { return prepare_norm<T>(launch); });
  });
  kernels::norm_grad_kernel.implement(DeviceType::Cpu, [](const Launch& launch) {
    return kernels::with_real_type(launch.inputs[0].dtype,
                                   [&]<class T>(T) { return prepare_norm_grad<T>(launch); });
  });
}

}  // namespace spool::cpu
