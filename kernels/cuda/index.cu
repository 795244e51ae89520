// gather and scatter_add. The kernels here take the cases in which all elements are independent.

#include <algorithm>

#include "cuda/indexing.h"
#include "cuda/platform.h"
#include "cuda/scatter_add_lines.cuh"
#include "cuda/scatter_add_sorted.cuh"
#include "cuda/teamwork.cuh"
#include "src/add_stored.h"

namespace spool::gpu::inline SPOOL_TARGET {
namespace {

using enum IndexTrack::Name;

constexpr int block_threads = 256;
constexpr int batch_size = 4;  // Elements of one row that share a thread's offset arithmetic.
constexpr int max_serial_length = 16;

/// The index as rows along its last axis that is longer than 1.
struct IndexRows {
  IndexRows(const IndexOperands& operands, int row_axis)
      : rows(operands.make_walk([=](int axis) { return axis != row_axis; })),
        strides(operands.strides[row_axis]),
        threads_per_row(divide_up(operands.shape[row_axis], batch_size)),
        length(operands.shape[row_axis]),
        limit(operands.limit),
        limit_stride(operands.limit_stride) {}

  Grid get_grid() const {
    return {divide_up(rows.count * threads_per_row.value(), block_threads), block_threads};
  }

  IndexWalk rows;
  IndexWalk::Offsets strides;
  Divisor threads_per_row;
  std::int64_t length, limit, limit_stride;
};

/// One thread's elements. They are threads_per_row apart, so that a warp's accesses coalesce.
struct IndexBatch {
  /// Waits for the predecessors, reads the indices and reports the first bad one.
  __device__ __forceinline__ IndexBatch(const IndexRows& layout, Global<const std::int64_t> index,
                                        const Reporter& reporter) {
    std::int64_t row = first_item();
    const std::int64_t column = layout.threads_per_row.take_digit(row);
    const std::int64_t spacing = layout.threads_per_row.value();
    IndexWalk::Offsets first = layout.rows.at(row), steps;
#pragma unroll
    for (int track = 0; track < Count; ++track) {
      first[track] += column * layout.strides[track];
      steps[track] = spacing * layout.strides[track];
    }
    wait_for_predecessors();

    std::int64_t indices[batch_size];
#pragma unroll
    for (int i = 0; i < batch_size; ++i) {
      exists[i] = row < layout.rows.count && column + i * spacing < layout.length;
      indices[i] = exists[i] ? index[first[Index] + i * steps[Index]] : 0;
    }
    int first_bad = batch_size;
#pragma unroll
    for (int i = batch_size - 1; i >= 0; --i) {
      is_valid[i] = exists[i] && is_valid_index(indices[i], layout.limit);
      if (exists[i] && !is_valid[i]) first_bad = i;
      dense[i] = first[Dense] + i * steps[Dense];
      indexed[i] = first[Indexed] + i * steps[Indexed] + indices[i] * layout.limit_stride;
    }
    if (first_bad < batch_size) {
      reporter.raise(first[Position] + first_bad * steps[Position],
                     index[first[Index] + first_bad * steps[Index]], layout.limit);
    }
  }

  std::int64_t dense[batch_size], indexed[batch_size];
  bool exists[batch_size], is_valid[batch_size];
};

template <class T>
__global__ void __launch_bounds__(block_threads)
    gather(SPOOL_CONSTANT(IndexRows) layout, Global<const T> source,
           Global<const std::int64_t> index, Global<T> output, Reporter reporter) {
  const IndexBatch batch(layout, index, reporter);
  T values[batch_size];
#pragma unroll
  for (int i = 0; i < batch_size; ++i)
    values[i] = batch.is_valid[i] ? source[batch.indexed[i]] : T{};
#pragma unroll
  for (int i = 0; i < batch_size; ++i) {
    if (batch.exists[i]) output[batch.dense[i]] = values[i];
  }
}

template <class T>
__global__ void __launch_bounds__(block_threads)
    scatter_add_distinct(SPOOL_CONSTANT(IndexRows) layout, Global<const T> values,
                         Global<const std::int64_t> index, Global<T> target, Reporter reporter) {
  const IndexBatch batch(layout, index, reporter);
  T sums[batch_size] = {};
#pragma unroll
  for (int i = 0; i < batch_size; ++i) {
    if (batch.is_valid[i]) {
      sums[i] = kernels::add_stored<T, T>(target[batch.indexed[i]], values[batch.dense[i]]);
    }
  }
#pragma unroll
  for (int i = 0; i < batch_size; ++i) {
    if (batch.is_valid[i]) target[batch.indexed[i]] = sums[i];
  }
}

int find_row_axis(const Shape& shape) {
  int axis = shape.rank() - 1;
  while (axis > 0 && shape[axis] == 1) --axis;
  return axis;
}

template <class T, class KernelFunction>
Routine make_routine(KernelFunction kernel, const IndexOperands& operands, int row_axis) {
  return {[kernel, layout = IndexRows(operands, row_axis)](const Arguments& arguments) {
    launch_programmatic(arguments, kernel, layout.get_grid(), layout, input<T>(arguments, 0),
                        input<std::int64_t>(arguments, 1), output<T>(arguments, 0),
                        Reporter(arguments));
  }};
}

/// If each index selects a contiguous row, restates the operands in packs of `lanes` elements.
bool convert_to_packs(IndexOperands& operands, int row_axis, std::int64_t lanes) {
  IndexWalk::Offsets& along_row = operands.strides[row_axis];
  bool is_packed = along_row[Dense] == 1 && along_row[Indexed] == 1 && along_row[Index] == 0;
  const auto divide = [&](std::int64_t& count) {
    is_packed &= count % lanes == 0;
    count /= lanes;
  };
  divide(operands.shape[row_axis]);
  divide(operands.limit_stride);
  for (int axis = 0; axis < operands.shape.rank(); ++axis) {
    if (axis == row_axis || operands.shape[axis] == 1) continue;
    divide(operands.strides[axis][Dense]);
    divide(operands.strides[axis][Indexed]);
  }
  along_row[Position] *= lanes;
  return is_packed;
}

Routine prepare_gather(const Launch& call) {
  IndexOperands operands(call.outputs[0], call.inputs[1], call.inputs[0],
                         call.attributes<std::int64_t>());
  const int row_axis = find_row_axis(operands.shape);
  const auto make_gather = [&]<class T>(T) {
    return make_routine<T>(gather<T>, operands, row_axis);
  };
  const auto element_bytes = static_cast<std::int64_t>(size_of(call.outputs[0].dtype));
  Routine by_element = element_bytes == 1   ? make_gather(std::uint8_t{})
                       : element_bytes == 2 ? make_gather(std::uint16_t{})
                       : element_bytes == 4 ? make_gather(std::uint32_t{})
                                            : make_gather(std::uint64_t{});
  if (!convert_to_packs(operands, row_axis, 16 / element_bytes)) return by_element;
  return {[by_element, by_pack = make_gather(Pack<std::uint32_t>{})](const Arguments& arguments) {
    const bool is_packed = is_aligned(arguments.inputs[0]) && is_aligned(arguments.outputs[0]);
    (is_packed ? by_pack : by_element).run(arguments);
  }};
}

Routine prepare_scatter_add(const Launch& call) {
  const auto attributes = call.attributes<kernels::ScatterAttributes>();
  const IndexOperands operands(call.inputs[0], call.inputs[1], call.outputs[0], attributes.axis);
  const std::int64_t length = operands.shape[operands.axis];
  if (attributes.indices == kernels::Indices::Distinct || length == 1) {
    const auto make_distinct = [&]<class T>(T) {
      return make_routine<T>(scatter_add_distinct<T>, operands, find_row_axis(operands.shape));
    };
    const DType dtype = call.outputs[0].dtype;
    // Added as bytes, two bools could give 2.
    return dtype == DType::Bool ? make_distinct(bool{})
                                : kernels::dispatch_stored_type(dtype, make_distinct);
  }
  return kernels::dispatch_stored_type(call.inputs[0].dtype, [&]<class Stored>(Stored) {
    using T = kernels::ComputeType<Stored>;
    if (length <= max_serial_length) return line_scatter::prepare_serial<T, Stored>(operands);
    if (line_scatter::suits_bins(operands, sizeof(T)))
      return line_scatter::prepare_binned<T, Stored>(operands);
    return std::max(length, operands.limit) <= max_sort_length
               ? sorted_scatter::prepare_sorted<T, Stored>(operands)
               : line_scatter::prepare_serial<T, Stored>(operands);
  });
}

}  // namespace

void install_index() {
  kernels::gather_kernel.implement(device_type, prepare_gather);
  kernels::scatter_add_kernel.implement(device_type, prepare_scatter_add);
}

}  // namespace spool::gpu::inline SPOOL_TARGET
