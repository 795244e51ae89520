#pragma once

// Rows of any dtype, length and strides. A team of 1 to 256 neighbouring threads works on each.

#include "spool/kernels/rows.h"

#include <cmath>

#include "cuda/platform.h"
#include "cuda/softmax.h"
#include "cuda/teamwork.cuh"
#include "cuda/walk.h"
#include "src/element_types.h"

namespace spool::gpu::inline SPOOL_TARGET {
namespace {

constexpr int row_block_threads = 256;

/// Tracks 0 and 1 have a row for each row of the input, and tracks 2 and 3 an element.
struct Rows {
  Walk<4> walk;
  std::int64_t length = 0;
  std::int64_t steps[2] = {};
  int team = 1;
  int padding = 0;

  __device__ int member() const { return static_cast<int>(threadIdx.x) & (team - 1); }

  /// Calls visit(row, offsets, length). A team with no row left still takes part, with length 0.
  template <class Visit>
  __device__ void for_each(Visit visit) const {
    const std::int64_t per_block = row_block_threads / team;
    wait_for_predecessors();
    for (std::int64_t first = blockIdx.x * per_block; first < walk.count;
         first += gridDim.x * per_block) {
      const std::int64_t row = first + threadIdx.x / team;
      visit(row, walk.at(row < walk.count ? row : 0), row < walk.count ? length : 0);
    }
  }

  template <class T, class Combine>
  __device__ T combine(T value, Combine how) const {
    return combine_in_team(value, 1, team, shared_memory<T>(), how);
  }

  Grid grid() const {
    Grid grid = grid_for(walk.count * team, row_block_threads);
    grid.shared_bytes = team > warp_size ? row_block_threads * 16 : 0;
    return grid;
  }
};

Rows describe(const Operand& x, const Operand& wide, const Operand& first, const Operand& second) {
  const int last = x.shape.rank() - 1;
  Rows rows{.length = x.shape[last], .steps = {x.strides[last], stride_of(wide, last)}};
  for (int axis = last - 1; axis >= 0; --axis) {
    rows.walk.add_outer(x.shape[axis], {x.strides[axis], stride_of(wide, axis),
                                        stride_of(first, axis), stride_of(second, axis)});
  }
  // Where neighbouring rows are neighbours in memory, a thread for each coalesces.
  const bool interleaved = rows.walk.strides[0][0] == 1 && rows.walk.count >= 4 * rows.length;
  rows.team = interleaved ? 1 : power_of_two_for(divide_up(rows.length, 4), row_block_threads);
  return rows;
}

template <class T>
struct Normalizer {
  T largest, sum;  // The sum is of exp(x - largest).
};

template <class T>
__device__ Normalizer<T> normalizer_of(const Rows& rows, Global<const T> x, std::int64_t length) {
  T largest = -INFINITY;
  for (std::int64_t at = rows.member(); at < length; at += rows.team) {
    largest = std::fmax(largest, x[at * rows.steps[0]]);
  }
  largest = rows.combine(largest, [](T a, T b) { return std::fmax(a, b); });
  double sum = 0;
  for (std::int64_t at = rows.member(); at < length; at += rows.team) {
    sum += std::exp(x[at * rows.steps[0]] - largest);
  }
  return {largest, rows.combine(static_cast<T>(sum), Plus())};
}

template <class T>
__global__ void softmax(SPOOL_CONSTANT(Rows) rows, bool logarithm, Global<const T> x, Global<T> y) {
  rows.for_each([&](std::int64_t, const Walk<4>::Offsets& start, std::int64_t length) {
    const Normalizer<T> norm = normalizer_of<T>(rows, x + start[0], length);
    const T log_sum = std::log(norm.sum);
    for (std::int64_t at = rows.member(); at < length; at += rows.team) {
      const T shifted = x[start[0] + at * rows.steps[0]] - norm.largest;
      y[start[1] + at * rows.steps[1]] =
          logarithm ? shifted - log_sum : std::exp(shifted) / norm.sum;
    }
  });
}

template <class T>
__global__ void cross_entropy(SPOOL_CONSTANT(Rows) rows, Global<const T> logits,
                              Global<const std::int64_t> targets, std::int64_t ignored,
                              Global<T> losses, Global<T> slopes, Reporter reporter) {
  rows.for_each([&](std::int64_t row, const Walk<4>::Offsets& start, std::int64_t length) {
    const Normalizer<T> norm = normalizer_of<T>(rows, logits + start[0], length);
    if (length == 0) return;
    const std::int64_t target = targets[start[2]];
    const bool counts = target != ignored && target >= 0 && target < length;
    const auto shifted = [&](std::int64_t at) {
      return logits[start[0] + at * rows.steps[0]] - norm.largest;
    };
    if (rows.member() == 0) {
      if (!counts && target != ignored) reporter.raise(row, target, length);
      if (losses) losses[start[3]] = counts ? std::log(norm.sum) - shifted(target) : T(0);
    }
    for (std::int64_t at = rows.member(); slopes && at < length; at += rows.team) {
      slopes[start[1] + at * rows.steps[1]] =
          counts ? std::exp(shifted(at)) / norm.sum - T(at == target) : T(0);
    }
  });
}

template <class T>
struct alignas(16) Candidate {
  T value;
  std::int64_t index;  // -1 for none.
};

template <class T>
__device__ Candidate<T> exchange_in_warp(Candidate<T> mine, int bit) {
  const T value = __shfl_xor_sync(whole_warp, mine.value, bit);
  return {value, __shfl_xor_sync(whole_warp, mine.index, bit)};
}

template <class Stored>
__global__ void extreme(SPOOL_CONSTANT(Rows) rows, bool largest, Global<const Stored> x,
                        Global<Stored> values, Global<std::int64_t> indices) {
  using T = kernels::ComputeType<Stored>;
  const auto better = [largest](Candidate<T> a, Candidate<T> b) {
    if (a.index < 0 || b.index < 0) return a.index < 0 ? b : a;
    const Candidate<T> early = a.index < b.index ? a : b;
    const Candidate<T> late = a.index < b.index ? b : a;
    const bool holds = largest ? early.value >= late.value : early.value <= late.value;
    return holds || early.value != early.value ? early : late;
  };
  rows.for_each([&](std::int64_t, const Walk<4>::Offsets& start, std::int64_t length) {
    Candidate<T> best{0, -1};
    for (std::int64_t at = rows.member(); at < length; at += rows.team) {
      best = better(best, {kernels::convert<T, Stored>(x[start[0] + at * rows.steps[0]]), at});
    }
    best = rows.combine(best, better);
    if (length == 0 || rows.member() != 0) return;
    if (values) values[start[2]] = kernels::convert<Stored>(best.value);
    if (indices) indices[start[3]] = best.index;
  });
}

Routine prepare_softmax(const Launch& call) {
  if (std::optional<Routine> routine = prepare_register_softmax(call)) return *routine;
  const Rows rows = describe(call.inputs[0], call.outputs[0], {}, {});
  const bool logarithm = call.attributes<kernels::SoftmaxForm>() == kernels::SoftmaxForm::Log;
  return kernels::with_real_type(call.inputs[0].dtype, [&]<class T>(T) {
    return Routine{[=](const Arguments& arguments) {
      launch_programmatic(arguments, softmax<T>, rows.grid(), rows, logarithm,
                          input<T>(arguments, 0), output<T>(arguments, 0));
    }};
  });
}

Routine prepare_cross_entropy(const Launch& call) {
  if (std::optional<Routine> routine = prepare_register_cross_entropy(call)) return *routine;
  const Rows rows = describe(call.inputs[0], call.outputs[1], call.inputs[1], call.outputs[0]);
  return kernels::with_real_type(call.inputs[0].dtype, [&]<class T>(T) {
    return Routine{[=](const Arguments& arguments) {
      launch_programmatic(arguments, cross_entropy<T>, rows.grid(), rows, input<T>(arguments, 0),
                          input<std::int64_t>(arguments, 1),
                          arguments.scalars[0].to<std::int64_t>(), output<T>(arguments, 0),
                          output<T>(arguments, 1), Reporter(arguments));
    }};
  });
}

Routine prepare_extreme(const Launch& call) {
  const Rows rows = describe(call.inputs[0], {}, call.outputs[0], call.outputs[1]);
  const bool largest = call.attributes<kernels::Extreme>() == kernels::Extreme::Max;
  return kernels::dispatch_stored_type(call.inputs[0].dtype, [&]<class T>(T) {
    return Routine{[=](const Arguments& arguments) {
      launch_programmatic(arguments, extreme<T>, rows.grid(), rows, largest, input<T>(arguments, 0),
                          output<T>(arguments, 0), output<std::int64_t>(arguments, 1));
    }};
  });
}

}  // namespace

void install_rows() {
  kernels::softmax_kernel.implement(device_type, prepare_softmax);
  kernels::cross_entropy_kernel.implement(device_type, prepare_cross_entropy);
  kernels::reduced_cross_entropy_kernel.implement(device_type, prepare_reduced_cross_entropy);
  kernels::extreme_kernel.implement(device_type, prepare_extreme);
}

}  // namespace spool::gpu::inline SPOOL_TARGET
