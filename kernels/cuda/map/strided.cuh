#pragma once

// Elementwise kernels over up to four axes with any strides: formulas, conversions and transposes.

#include <algorithm>

#include "cuda/map/arguments.h"
#include "cuda/map/bool_quad.cuh"
#include "cuda/map/kernels.h"
#include "cuda/map/patterns.cuh"
#include "cuda/walk.h"

namespace spool::gpu::inline SPOOL_TARGET {
namespace {

using kernels::MapLayout;
using kernels::MapProgram;

constexpr int strided_threads = 256;
constexpr int max_strided_rank = 4;

/// The quads of a map's domain.
struct QuadDomain {
  QuadDomain(const MapLayout& layout, bool uses_vectors) {
    std::vector<Shape> strides = layout.input_strides;
    strides.push_back(layout.output_strides[0]);
    axis = uses_vectors ? QuadAxis::choose(layout.sizes.back(), strides)
                        : QuadAxis::make_interleaved(layout.sizes.back());
    space.set_size(0, axis.get_quad_count());
    const int last = layout.sizes.rank() - 1;
    for (int index = 1; index <= last; ++index) space.set_size(index, layout.sizes[last - index]);
  }

  Grid get_grid() const { return {divide_up(space.count, strided_threads), strided_threads}; }

  /// This thread's quad, which has no lanes past the end of the domain.
  struct Position {
    IndexSpace<max_strided_rank>::Coordinates coordinates;
    int lane_count;
  };
  __device__ Position get_position() const {
    const auto index = static_cast<int>(blockIdx.x * strided_threads + threadIdx.x);
    const bool is_inside = index < space.count;
    const auto coordinates = space.get_coordinates(is_inside ? index : 0);
    return {coordinates, is_inside ? axis.get_lane_count(coordinates.values[0]) : 0};
  }

  QuadAxis axis;
  IndexSpace<max_strided_rank> space;
};

template <class Byte>
struct StridedOperand : QuadOperand<Byte> {
  void set_layout(const QuadDomain& domain, DType dtype, const Shape& element_strides) {
    this->format = QuadFormat(domain.axis, dtype, element_strides);
    std::reverse_copy(element_strides.begin(), element_strides.end(), strides);
    strides[0] *= domain.axis.quad_step;
  }

  int strides[max_strided_rank] = {};  // Along the axes of QuadDomain::space.
};

/// Its arguments are operands, or scalars where `data` is null.
template <class T, int argument_count>
struct StridedParameters {
  StridedParameters(const Launch& map, const MapLayout& layout, const MapProgram::Value* values,
                    bool uses_vectors)
      : domain(layout, uses_vectors) {
    output.set_layout(domain, map.outputs[0].dtype, layout.output_strides[0]);
    for (int index = 0; index < argument_count; ++index) {
      if (values[index] >= MapProgram::first_scalar) continue;
      inputs[index].set_layout(domain, map.inputs[values[index]].dtype,
                               layout.input_strides[values[index]]);
    }
  }

  void bind(const Arguments& arguments, const MapProgram::Value* values) {
    bind_output(output, arguments, 0);
    for (int index = 0; index < argument_count; ++index) {
      if (const int scalar = values[index] - MapProgram::first_scalar; scalar >= 0) {
        scalars[index] = convert_scalar<T>(arguments.scalars[scalar]);
      } else {
        bind_input(inputs[index], arguments, values[index]);
      }
    }
  }

  QuadDomain domain;
  StridedOperand<std::byte> output;
  StridedOperand<const std::byte> inputs[argument_count];
  T scalars[(argument_count + 1) / 2 * 2] = {};
};

// One kernel has all patterns with `input_count` inputs, and branches once to the code of its own.
template <int input_count, bool mixed>
__global__ void __launch_bounds__(strided_threads)
    map_strided(SPOOL_CONSTANT(StridedParameters<float, input_count>) parameters,
                int pattern_index) {
  const auto [coordinates, lane_count] = parameters.domain.get_position();
  int offsets[input_count];
#pragma unroll
  for (int index = 0; index < input_count; ++index) {
    offsets[index] = coordinates.get_offset(parameters.inputs[index].strides);
  }
  const int output_offset = coordinates.get_offset(parameters.output.strides);

  wait_for_predecessors();
  if (lane_count == 0) return;
  Quad values[input_count];
#pragma unroll
  for (int index = 0; index < input_count; ++index) {
    values[index] = parameters.inputs[index].data
                        ? load_any_quad<mixed>(parameters.inputs[index], offsets[index], lane_count)
                        : repeat_in_quad(parameters.scalars[index]);
  }
#pragma unroll
  for (int index = 0; index < input_count; ++index) {
    values[index] = decode_any_quad<mixed>(parameters.inputs[index], values[index], lane_count);
  }
  Quad result = {};
  unroll<pattern_table.count>([&]<int index>(std::integral_constant<int, index>) {
    constexpr MapPattern pattern = pattern_table.patterns[index];
    if constexpr (pattern.kind == PatternKind::Strided && pattern.input_count == input_count) {
      if (pattern_index == index) evaluate_pattern<index>(values, nullptr, &result);
    }
  });
  store_any_quad<mixed>(parameters.output, output_offset, lane_count, result);
}

template <class T>
__global__ void __launch_bounds__(strided_threads)
    convert_strided(SPOOL_CONSTANT(StridedParameters<T, 1>) parameters) {
  const QuadDomain::Position position = parameters.domain.get_position();
  const auto& source = parameters.inputs[0];
  const auto& target = parameters.output;
  const int source_offset = position.coordinates.get_offset(source.strides);
  const int target_offset = position.coordinates.get_offset(target.strides);

  wait_for_predecessors();
  if (position.lane_count == 0) return;
  T values[quad_lanes];
  for (T& value : values) value = parameters.scalars[0];
  if (source.data) {
    kernels::with_element_type(source.format.dtype, [&]<class Stored>(Stored) {
      const Global<const Stored> first = cast<const Stored>(source.data) + source_offset;
#pragma unroll
      for (int lane = 0; lane < quad_lanes; ++lane) {
        const int loaded_lane = lane < position.lane_count ? lane : 0;
        values[lane] = kernels::convert<T>(first[loaded_lane * source.format.lane_stride]);
      }
    });
  }
  kernels::with_element_type(target.format.dtype, [&]<class Stored>(Stored) {
    const Global<Stored> first = cast<Stored>(target.data) + target_offset;
#pragma unroll
    for (int lane = 0; lane < quad_lanes; ++lane) {
      if (lane >= position.lane_count) continue;
      first[lane * target.format.lane_stride] = kernels::convert<Stored>(values[lane]);
    }
  });
}

constexpr int tile_size = warp_size;
constexpr int tile_pitch = tile_size + 1;  // Avoids bank conflicts along a column.

/// The input is contiguous along the columns of each matrix, and the output along its rows.
struct TransposeParameters {
  Global<const float> input;
  Global<float> output;
  IndexSpace<max_strided_rank> tiles;  // The column, the row, and then the matrix.
  int input_strides[max_strided_rank], output_strides[max_strided_rank];
  int row_count, column_count;
  int input_column_stride, output_row_stride;
};

__global__ void __launch_bounds__(strided_threads)
    transpose_tiles(SPOOL_CONSTANT(TransposeParameters) parameters) {
  constexpr int warp_count = strided_threads / warp_size;
  const auto tile = parameters.tiles.get_coordinates(static_cast<int>(blockIdx.x));
  const int column_count = parameters.column_count - tile.values[0] * tile_size;
  const int row_count = parameters.row_count - tile.values[1] * tile_size;
  const Global<const float> input = parameters.input + tile.get_offset(parameters.input_strides);
  const Global<float> output = parameters.output + tile.get_offset(parameters.output_strides);
  const auto lane = static_cast<int>(threadIdx.x % warp_size);
  const auto warp = static_cast<int>(threadIdx.x / warp_size);
  const Shared<float> staged = shared_memory<float>();

  wait_for_predecessors();
  float values[tile_size / warp_count];
#pragma unroll
  for (int step = 0; step < tile_size / warp_count; ++step) {
    const int column = warp + step * warp_count;
    const bool is_inside = column < column_count && lane < row_count;
    values[step] = is_inside ? input[column * parameters.input_column_stride + lane] : 0;
  }
#pragma unroll
  for (int step = 0; step < tile_size / warp_count; ++step) {
    staged[(warp + step * warp_count) * tile_pitch + lane] = values[step];
  }
  __syncthreads();
#pragma unroll
  for (int step = 0; step < tile_size / warp_count; ++step) {
    const int row = warp + step * warp_count;
    const float value = staged[lane * tile_pitch + row];
    if (row < row_count && lane < column_count)
      output[row * parameters.output_row_stride + lane] = value;
  }
}

template <int input_count>
Routine prepare_formulas(const Launch& map, const PatternMatch& match) {
  const StridedParameters<float, input_count> planned(map, kernels::map_layout(map), match.inputs,
                                                      true);
  const auto kernel = has_only_dtypes(map, {DType::Float32}) ? map_strided<input_count, false>
                                                             : map_strided<input_count, true>;
  return {[planned, match, kernel](const Arguments& arguments) {
    auto parameters = planned;
    parameters.bind(arguments, match.inputs);
    launch_programmatic(arguments, kernel, planned.domain.get_grid(), parameters,
                        match.pattern_index);
  }};
}

Routine prepare_strided_map(const Launch& map) {
  const PatternMatch match = *match_pattern(map, PatternKind::Strided);
  constexpr decltype(&prepare_formulas<1>) by_input_count[] = {
      prepare_formulas<1>, prepare_formulas<2>, prepare_formulas<3>, prepare_formulas<4>};
  Routine routine =
      by_input_count[pattern_table.patterns[match.pattern_index].input_count - 1](map, match);
  allow_in_place(routine, map, 0);
  return routine;
}

template <class T>
Routine prepare_conversion_in(const Launch& map, MapProgram::Value source) {
  const StridedParameters<T, 1> planned(map, kernels::map_layout(map), &source, false);
  return {[planned, source](const Arguments& arguments) {
    auto parameters = planned;
    parameters.bind(arguments, &source);
    launch_programmatic(arguments, convert_strided<T>, planned.domain.get_grid(), parameters);
  }};
}

Routine prepare_conversion(const Launch& map) {
  const auto program = map.attributes<MapProgram>();
  return kernels::with_compute_type(program.compute, [&]<class T>(T) {
    return prepare_conversion_in<T>(map, program.results[0]);
  });
}

/// The axis along which the first input is contiguous, or the rank if there is none.
int find_input_unit_axis(const MapLayout& layout) {
  const Shape& strides = layout.input_strides[0];
  return static_cast<int>(std::ranges::find(strides, 1) - strides.begin());
}

Routine prepare_transposition(const Launch& map) {
  const MapLayout layout = kernels::map_layout(map);
  const int column_axis = layout.sizes.rank() - 1;
  const int row_axis = find_input_unit_axis(layout);
  TransposeParameters planned = {};
  planned.row_count = static_cast<int>(layout.sizes[row_axis]);
  planned.column_count = static_cast<int>(layout.sizes[column_axis]);
  planned.input_column_stride = static_cast<int>(layout.input_strides[0][column_axis]);
  planned.output_row_stride = static_cast<int>(layout.output_strides[0][row_axis]);
  int rank = 0;
  const auto add_axis = [&](int axis, int unit) {
    planned.tiles.set_size(rank, divide_up(layout.sizes[axis], unit));
    planned.input_strides[rank] = static_cast<int>(layout.input_strides[0][axis] * unit);
    planned.output_strides[rank++] = static_cast<int>(layout.output_strides[0][axis] * unit);
  };
  add_axis(column_axis, tile_size);
  add_axis(row_axis, tile_size);
  for (int axis = column_axis - 1; axis >= 0; --axis) {
    if (axis != row_axis) add_axis(axis, 1);
  }
  return {[planned](const Arguments& arguments) {
    TransposeParameters parameters = planned;
    parameters.input = input<float>(arguments, 0);
    parameters.output = output<float>(arguments, 0);
    launch_programmatic(
        arguments, transpose_tiles,
        {planned.tiles.count, strided_threads, tile_size * tile_pitch * sizeof(float)}, parameters);
  }};
}

bool has_strided_layout(const Launch& map, const MapLayout& layout) {
  return !map.guarded && map.outputs.size() == 1 && layout.summed_outputs == 0 &&
         layout.sizes.rank() <= max_strided_rank;
}

}  // namespace

bool is_strided_map(const Launch& map, const MapLayout& layout) {
  return has_strided_layout(map, layout) &&
         has_only_dtypes(map, {DType::Float32, DType::Float16, DType::BFloat16, DType::Bool}) &&
         match_pattern(map, PatternKind::Strided);
}

bool is_conversion(const Launch& map, const MapLayout& layout) {
  return has_strided_layout(map, layout) && map.attributes<MapProgram>().step_count == 0;
}

bool is_transposition(const Launch& map, const MapLayout& layout) {
  // A tile that is less than half full loses to the strided kernel.
  constexpr int min_size = tile_size / 2;
  if (!is_conversion(map, layout) || map.attributes<MapProgram>().results[0] != 0 ||
      map.inputs[0].dtype != DType::Float32 || map.outputs[0].dtype != DType::Float32 ||
      map.attributes<MapProgram>().compute == DType::Int64) {
    return false;
  }
  const int row_axis = find_input_unit_axis(layout);
  return row_axis < layout.sizes.rank() - 1 && layout.output_strides[0].back() == 1 &&
         layout.input_strides[0].back() > 1 && layout.sizes[row_axis] >= min_size &&
         layout.sizes.back() >= min_size;
}

void install_strided_maps() {
  strided_map_kernel.implement(device_type, prepare_strided_map);
  convert_kernel.implement(device_type, prepare_conversion);
  transpose_kernel.implement(device_type, prepare_transposition);
}

}  // namespace spool::gpu::inline SPOOL_TARGET
