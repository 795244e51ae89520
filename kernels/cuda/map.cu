// Interprets a MapProgram that has no compiled kernel in map/. Every thread follows the same steps,
// so the interpreter never diverges.

#include <algorithm>

#include "cuda/map/arguments.h"
#include "cuda/map/kernels.h"
#include "cuda/map_formulas.cuh"
#include "cuda/map_plan.h"
#include "cuda/platform.h"
#include "cuda/teamwork.cuh"
#include "spool/kernels/convert.h"

namespace spool::gpu::inline SPOOL_TARGET {
namespace {

/// The type in which threads and blocks add their sums.
using kernels::Total;

constexpr int max_inline_strides = 32;

template <class T>
struct MapCall {
  MapPlan plan;
  std::uint64_t packed;  // Bit i stands for operand i.
  Global<const std::byte> inputs[kernels::MapProgram::max_inputs];
  Global<std::byte> outputs[kernels::MapProgram::max_outputs];
  T scalars[max_scalars];
  std::int64_t inline_strides[max_inline_strides];
  Global<const std::int64_t>
      stride_table;  // In the workspace, if there are more strides than that.
  Global<const int> guard;
  Global<Total<T>> partials;
  Global<unsigned> arrivals;
};

static_assert(has_small_parameters<MapCall<double>>);

struct StrideChunk {
  static constexpr int capacity = 96;

  Global<std::int64_t> target;
  std::int64_t count;
  std::int64_t values[capacity];
};

__global__ void write_strides(SPOOL_CONSTANT(StrideChunk) chunk) {
  wait_for_predecessors();
  if (threadIdx.x < chunk.count) chunk.target[threadIdx.x] = chunk.values[threadIdx.x];
}

struct Point {
  std::int64_t digits[Shape::max_rank];
  int lanes;
};

template <class T>
class Interpreter {
 public:
  __device__ explicit Interpreter(const MapCall<T>& call)
      : call_(call), plan_(call.plan), cells_(shared_memory<Pack<T>>() + threadIdx.x) {}

  __device__ void run() const {
    wait_for_predecessors();
    if (call_.guard && call_.guard[0] != 0) return;
    const int thread = static_cast<int>(threadIdx.x);
    const int team = plan_.partition.get_team_size();
    const int member = plan_.sums_lanes() ? thread % team : thread / plan_.partition.kept_threads;
    const int column = plan_.sums_lanes() ? thread / team : thread % plan_.partition.kept_threads;
    const int split = static_cast<int>(blockIdx.y);

    for (std::int64_t tile = blockIdx.x; tile < plan_.partition.tiles; tile += gridDim.x) {
      const std::int64_t kept = tile * plan_.partition.kept_threads + column;
      for (int index = plan_.input_count; index < plan_.operand_count; ++index) {
        if (!plan_.operands[index].summed) continue;
        set(plan_.operands[index].sum, {});
        set(plan_.operands[index].sum + 1, {});
      }
      const std::int64_t end = kept < plan_.kept_points ? plan_.summed_points : 0;
      for (std::int64_t summed = split * team + member; summed < end;
           summed += plan_.partition.splits * team) {
        evaluate(locate(kept, summed));
      }
      if (plan_.sum_count == 0) continue;
      finish_sums(kept, member, false);
      if (plan_.partition.splits > 1 &&
          arrives_last(call_.arrivals + tile, plan_.partition.splits)) {
        finish_sums(kept, member, true);
      }
    }
  }

 private:
  static constexpr int most_lanes = Pack<T>::lanes;

  __device__ Global<const std::byte> input_at(int index) const { return call_.inputs[index]; }
  __device__ Global<std::byte> output_at(int index) const {
    return call_.outputs[index - plan_.input_count];
  }

  __device__ void set(int cell, const Pack<T>& pack) const { cells_[cell * map_threads] = pack; }

  __device__ Pack<T> get(int cell) const {
    return cell < first_scalar_cell ? static_cast<Pack<T>>(cells_[cell * map_threads])
                                    : repeat(call_.scalars[cell - first_scalar_cell]);
  }

  __device__ static Pack<T> repeat(T value) {
    Pack<T> pack;
#pragma unroll
    for (T& lane : pack.values) lane = value;
    return pack;
  }

  __device__ Point locate(std::int64_t kept, std::int64_t summed) const {
    Point point = {};
    std::int64_t rest = kept;
    std::int64_t along_lanes = 0;
#pragma unroll
    for (int axis = 0; axis < Shape::max_rank; ++axis) {
      if (axis == plan_.kept_rank) rest = summed;
      const std::int64_t digit = axis < plan_.rank ? plan_.sizes[axis].take_digit(rest) : 0;
      point.digits[axis] = digit;
      along_lanes = axis == plan_.lane_axis ? digit : along_lanes;
    }
    const std::int64_t left = plan_.lane_axis_length - along_lanes * plan_.lanes;
    point.lanes = left < plan_.lanes ? static_cast<int>(left) : plan_.lanes;
    return point;
  }

  __device__ std::int64_t get_stride(int operand, int axis) const {
    const int index = operand * plan_.rank + axis;
    return call_.stride_table ? call_.stride_table[index] : call_.inline_strides[index];
  }

  __device__ std::int64_t offset_of(int operand, const Point& point) const {
    const auto over_axes = [&](int first, int end) {
      std::int64_t offset = 0;
#pragma unroll
      for (int axis = first; axis < end; ++axis) {
        if (axis == 0 || axis < plan_.rank)
          offset += point.digits[axis] * get_stride(operand, axis);
      }
      return offset;
    };
    // Constant subscripts keep the digits in registers.
    std::int64_t offset = over_axes(0, 1);
    if (plan_.rank > 1) offset += over_axes(1, 3);
    if (plan_.rank > 3) offset += over_axes(3, Shape::max_rank);
    return offset;
  }

  __device__ bool moves_whole(int operand, const Point& point) const {
    return (call_.packed >> operand & 1) != 0 && point.lanes == most_lanes;
  }

  __device__ void load(int index, const Point& point) const {
    const MapOperand& operand = plan_.operands[index];
    const std::int64_t offset = offset_of(index, point);
    if (moves_whole(index, point)) {
      // Asynchronous, so that all inputs are on their way at once.
      return copy_async<Pack<T>>(cells_ + operand.cell * map_threads,
                                 cast<const Pack<T>>(cast<const T>(input_at(index)) + offset));
    }
    set(operand.cell, kernels::with_element_type(operand.dtype, [&]<class Stored>(Stored) {
          const Global<const Stored> first = cast<const Stored>(input_at(index)) + offset;
          Pack<T> pack = repeat(kernels::convert<T>(first[0]));
#pragma unroll
          for (int lane = 1; lane < most_lanes; ++lane) {
            if (lane >= point.lanes || operand.repeats_lanes) break;
            pack.values[lane] = kernels::convert<T>(first[lane]);
          }
          return pack;
        }));
  }

  __device__ void store(int index, std::int64_t offset, const Pack<T>& pack, int lanes) const {
    kernels::with_element_type(plan_.operands[index].dtype, [&]<class Stored>(Stored) {
      const Global<Stored> first = cast<Stored>(output_at(index)) + offset;
#pragma unroll
      for (int lane = 0; lane < most_lanes; ++lane) {
        if (lane < lanes) first[lane] = kernels::convert<Stored>(pack.values[lane]);
      }
    });
  }

  // Kahan's summation, whose error does not grow with the count.
  __device__ void accumulate(int cell, const Pack<T>& terms, int lanes) const {
    Pack<T> sums = get(cell);
    Pack<T> errors = get(cell + 1);
#pragma unroll
    for (int lane = 0; lane < most_lanes; ++lane) {
      if (lane >= lanes) break;
      const T term = terms.values[lane] - errors.values[lane];
      const T sum = sums.values[lane] + term;
      if constexpr (!std::is_integral_v<T>) {
        errors.values[lane] = std::isfinite(sum) ? (sum - sums.values[lane]) - term : T(0);
      }
      sums.values[lane] = sum;
    }
    set(cell, sums);
    set(cell + 1, errors);
  }

  __device__ void evaluate(const Point& point) const {
    for (int index = 0; index < plan_.input_count; ++index) load(index, point);
    commit_copies();
    wait_for_copies<0>();

    for (int index = 0; index < plan_.step_count; ++index) {
      const MapStep& step = plan_.steps[index];
      set(step.result, formulas::apply<T>(step.formula, point.lanes, [&](int argument) {
            return get(step.arguments[argument]);
          }));
    }

    for (int index = plan_.input_count; index < plan_.operand_count; ++index) {
      const MapOperand& operand = plan_.operands[index];
      const Pack<T> pack = get(operand.cell);
      if (operand.summed) {
        accumulate(operand.sum, pack, point.lanes);
      } else if (moves_whole(index, point)) {
        const Global<T> data = cast<T>(output_at(index));
        cast<Pack<T>>(data + offset_of(index, point))[0] = pack;
      } else {
        store(index, offset_of(index, point), pack, point.lanes);
      }
    }
  }

  /// This thread's part of the sum in `lane`, or in all lanes if they are summed.
  __device__ Total<T> own_total(int cell, int lane) const {
    const Pack<T> sums = get(cell);
    const Pack<T> errors = get(cell + 1);
    Total<T> total = 0;
#pragma unroll
    for (int at = 0; at < most_lanes; ++at) {
      if (at == lane || plan_.sums_lanes()) total += Total<T>(sums.values[at]) - errors.values[at];
    }
    return total;
  }

  /// Adds up each team's sums, which are in its cells, or else in the workspace from all splits.
  __device__ void finish_sums(std::int64_t kept, int member, bool from_splits) const {
    const bool present = kept < plan_.kept_points;
    const Point point = locate(present ? kept : 0, 0);
    const int team = plan_.partition.get_team_size();
    const int first_bit = plan_.sums_lanes() ? 1 : plan_.partition.kept_threads;
    const auto scratch = cast<Total<T>>(shared_memory<Pack<T>>() + plan_.cell_count * map_threads);

    Global<Total<T>> partials = call_.partials + kept;
    for (int index = plan_.input_count; index < plan_.operand_count; ++index) {
      const MapOperand& operand = plan_.operands[index];
      for (int lane = 0; operand.summed && lane < plan_.kept_lanes(); ++lane) {
        Total<T> total = from_splits ? 0 : own_total(operand.sum, lane);
        for (int split = member; from_splits && present && split < plan_.partition.splits;
             split += team) {
          total += partials[split * plan_.kept_points];
        }
        total = combine_in_team(total, first_bit, first_bit * team, scratch, Plus());
        if (present && member == 0 && lane < point.lanes) {
          if (plan_.partition.splits > 1 && !from_splits) {
            partials[blockIdx.y * plan_.kept_points] = total;
          } else {
            store(index, offset_of(index, point) + lane, repeat(static_cast<T>(total)), 1);
          }
        }
        partials += plan_.partition.splits * plan_.kept_points;
      }
    }
  }

  const MapCall<T>& call_;
  const MapPlan& plan_;
  Shared<Pack<T>> cells_;
};

template <class T>
__global__ void __launch_bounds__(map_threads, 4) interpret_map(SPOOL_CONSTANT(MapCall<T>) call) {
  Interpreter<T>(call).run();
}

void write_stride_table(const Arguments& arguments, std::span<const std::int64_t> strides) {
  for (std::size_t first = 0; first < strides.size(); first += StrideChunk::capacity) {
    const auto count = std::min<std::size_t>(strides.size() - first, StrideChunk::capacity);
    StrideChunk chunk = {workspace<std::int64_t>(arguments, count, first * sizeof(std::int64_t)),
                         static_cast<std::int64_t>(count)};
    std::ranges::copy(strides.subspan(first, count), chunk.values);
    launch_programmatic(arguments, write_strides, {1, StrideChunk::capacity}, chunk);
  }
}

template <class T>
void run_map(MapCall<T> call, std::span<const std::int64_t> table, const Grid& grid,
             const Arguments& arguments) {
  const MapPlan& plan = call.plan;
  write_stride_table(arguments, table);
  call.stride_table = workspace<std::int64_t>(arguments, table.size());
  for (int index = 0; index < plan.operand_count; ++index) {
    const int output_index = index - plan.input_count;
    if (output_index < 0) {
      call.inputs[index] = input<std::byte>(arguments, index);
    } else {
      call.outputs[output_index] = output<std::byte>(arguments, output_index);
    }
    const void* address =
        output_index < 0 ? arguments.inputs[index] : arguments.outputs[output_index];
    if (plan.operands[index].packable && is_aligned(address)) call.packed |= 1U << index;
  }
  for (std::size_t index = 0; index < arguments.launch->scalars.size(); ++index) {
    call.scalars[index] = convert_scalar<T>(arguments.scalars[index]);
  }
  call.guard = get_fault_guard(arguments);
  call.partials = workspace<Total<T>>(arguments, plan.partial_count(), table.size_bytes());
  if (plan.partition.splits > 1) {
    call.arrivals = GpuBackend::of(arguments).reserve_counters(plan.partition.tiles);
  }
  launch_programmatic(arguments, interpret_map<T>, grid, call);
}

template <class T>
Routine prepare_interpreter(const Launch& map) {
  StridedMapPlan planned = plan_map(map, GpuBackend::of(map).properties().multiprocessors);
  const MapPlan& plan = planned.plan;
  MapCall<T> call = {.plan = plan};
  std::vector<std::int64_t> table;
  if (planned.strides.size() > max_inline_strides) {
    table = std::move(planned.strides);
  } else {
    std::ranges::copy(planned.strides, call.inline_strides);
  }

  Grid grid = grid_for(plan.partition.tiles * map_threads, map_threads);
  grid.blocks.y = plan.partition.splits;
  grid.shared_bytes =
      (plan.cell_count + (plan.sum_count > 0 ? 1 : 0)) * map_threads * sizeof(Pack<T>);
  Routine routine{
      [call, table, grid](const Arguments& arguments) { run_map<T>(call, table, grid, arguments); },
      table.size() * sizeof(std::int64_t) + plan.partial_count() * sizeof(Total<T>)};
  for (int output = 0; plan.input_count + output < plan.operand_count; ++output) {
    if (!plan.operands[plan.input_count + output].summed) allow_in_place(routine, map, output);
  }
  return routine;
}

Routine prepare_map(const Launch& map) {
  return kernels::with_compute_type(map.attributes<kernels::MapProgram>().compute,
                                    [&]<class T>(T) { return prepare_interpreter<T>(map); });
}

}  // namespace

void install_map() {
  kernels::map_kernel.implement(device_type, prepare_map);
  install_dense_maps();
  install_strided_maps();
  install_sums();
}

}  // namespace spool::gpu::inline SPOOL_TARGET
