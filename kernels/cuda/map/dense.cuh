#pragma once

// A kernel for each pattern on contiguous float32 tensors, with a quad for each thread.

#include <algorithm>
#include <array>

#include "cuda/map/arguments.h"
#include "cuda/map/kernels.h"
#include "cuda/map/patterns.cuh"
#include "cuda/walk.h"
#include "src/joined.h"

namespace spool::gpu::inline SPOOL_TARGET {
namespace {

constexpr int dense_threads = 256;

/// A segment is one map. An input that is updated in place is listed only among the outputs.
template <int segments, int inputs_in_all, int outputs_in_all, int scalars_in_all>
struct DenseParameters {
  static constexpr int max_segments = segments;
  static constexpr int max_inputs = inputs_in_all;
  static constexpr int max_outputs = outputs_in_all;
  static constexpr int max_scalars = scalars_in_all;

  Global<const int> guard;
  Global<const std::byte> inputs[max_inputs];
  Global<std::byte> outputs[max_outputs];
  unsigned first_blocks[max_segments];  // UINT32_MAX past the last segment.
  int element_counts[max_segments];
  float scalars[max_scalars];
  unsigned aligned_segments;  // Bit i stands for segment i.
  std::uint8_t scalar_offsets[(max_segments + 3) / 4 * 4];
};

using SingleTensor = DenseParameters<1, 2, 1, 2>;
using MultiTensor = DenseParameters<24, 24, 66, 19>;
static_assert(has_small_parameters<MultiTensor>);

template <int pattern_index, class Parameters>
__device__ __forceinline__ void run_dense_map(const Parameters& parameters) {
  constexpr MapPattern pattern = pattern_table.patterns[pattern_index];
  constexpr bool is_multi_tensor = Parameters::max_segments > 1;
  int segment = 0;
#pragma unroll
  for (int index = 1; index < Parameters::max_segments; ++index) {
    segment += parameters.first_blocks[index] <= blockIdx.x ? 1 : 0;
  }
  const unsigned block = blockIdx.x - (is_multi_tensor ? parameters.first_blocks[segment] : 0);
  const auto offset = static_cast<int>((block * dense_threads + threadIdx.x) * quad_lanes);
  const int remaining = parameters.element_counts[segment] - offset;
  const int lane_count = remaining < quad_lanes ? remaining : quad_lanes;
  QuadFormat format;
  format.lane_stride = 1;
  format.is_vector = (parameters.aligned_segments >> segment & 1) != 0;

  Global<const std::byte> inputs[MapPattern::max_inputs] = {};
  Global<std::byte> outputs[MapPattern::max_outputs] = {};
  float scalars[MapPattern::max_scalars] = {};
  unroll<pattern.output_count>([&](int index) {
    constexpr int count = pattern_table.patterns[pattern_index].output_count;
    outputs[index] = parameters.outputs[segment * count + index];
  });
  [[maybe_unused]] int next_input = segment * (pattern.input_count - pattern.in_place_count);
  unroll<pattern.input_count>([&]<int index>(std::integral_constant<int, index>) {
    constexpr int output = pattern_table.patterns[pattern_index].in_place_outputs[index];
    if constexpr (output >= 0) {
      inputs[index] = outputs[output];
    } else {
      inputs[index] = parameters.inputs[next_input++];
    }
  });
  [[maybe_unused]] const int first_scalar =
      is_multi_tensor ? parameters.scalar_offsets[segment] : 0;
  unroll<pattern.scalar_count>(
      [&](int index) { scalars[index] = parameters.scalars[first_scalar + index]; });

  wait_for_predecessors();
  if (lane_count <= 0) return;
  const int fault = is_multi_tensor && parameters.guard ? parameters.guard[0] : 0;
  Quad values[MapPattern::max_inputs] = {};
  unroll<pattern.input_count>([&](int index) {
    values[index] = load_quad<false>({inputs[index], format}, offset, lane_count);
  });
  Quad results[MapPattern::max_outputs];
  evaluate_pattern<pattern_index>(values, scalars, results);
  if (fault != 0) return;
  unroll<pattern.output_count>([&](int index) {
    store_quad<false>({outputs[index], format}, offset, lane_count, results[index]);
  });
}

template <int pattern_index>
__global__ void __launch_bounds__(dense_threads)
    map_dense(SPOOL_CONSTANT(SingleTensor) parameters) {
  run_dense_map<pattern_index>(parameters);
}

template <int pattern_index>
__global__ void __launch_bounds__(dense_threads)
    map_multi_tensor(SPOOL_CONSTANT(MultiTensor) parameters) {
  run_dense_map<pattern_index>(parameters);
}

/// The table lists its patterns in the order of their kinds.
constexpr int count_patterns_up_to(PatternKind kind) {
  int count = 0;
  while (pattern_table.patterns[count].kind <= kind) ++count;
  return count;
}

template <int... index>
auto get_single_tensor_kernel(int pattern_index, std::integer_sequence<int, index...>) {
  return std::array{&map_dense<index>...}[pattern_index];
}

template <int... index>
auto get_multi_tensor_kernel(int pattern_index, std::integer_sequence<int, index...>) {
  return std::array{&map_multi_tensor<index>...}[pattern_index];
}

std::optional<PatternMatch> match_dense_pattern(const Launch& map) {
  const std::optional<PatternMatch> match = match_pattern(map, PatternKind::Dense);
  return match ? match : match_pattern(map, PatternKind::Update);
}

/// A map's indices into the Arguments of its launch, in the order of DenseParameters.
struct Segment {
  std::vector<int> inputs, outputs, scalars;
  int element_count;
};

std::vector<Segment> list_segments(std::span<const Launch> maps) {
  std::vector<Segment> segments;
  int first_input = 0, first_output = 0, first_scalar = 0;
  for (const Launch& map : maps) {
    const PatternMatch match = *match_dense_pattern(map);
    const MapPattern& pattern = pattern_table.patterns[match.pattern_index];
    Segment& segment = segments.emplace_back();
    segment.element_count = static_cast<int>(map.outputs[0].shape.numel());
    for (int index = 0; index < pattern.input_count; ++index) {
      if (pattern.in_place_outputs[index] >= 0) continue;
      segment.inputs.push_back(first_input + match.inputs[index]);
    }
    for (int index = 0; index < pattern.output_count; ++index)
      segment.outputs.push_back(first_output++);
    for (int index = 0; index < pattern.scalar_count; ++index) {
      segment.scalars.push_back(first_scalar + match.scalars[index] -
                                kernels::MapProgram::first_scalar);
    }
    first_input += static_cast<int>(map.inputs.size());
    first_scalar += static_cast<int>(map.scalars.size());
  }
  return segments;
}

/// Fills the parameters of one kernel with segments.
template <class Parameters>
class ParameterBuilder {
 public:
  explicit ParameterBuilder(const Arguments& arguments) : arguments_(arguments) {
    parameters_.guard = get_fault_guard(arguments);
    std::ranges::fill(parameters_.first_blocks, UINT32_MAX);
  }

  /// Returns false if the segment's scalars are new and do not fit.
  bool try_add(const Segment& segment) {
    const int scalar_offset = find_or_add_scalars(segment);
    if (scalar_offset < 0) return false;
    bool has_aligned_operands = true;
    for (const int index : segment.inputs) {
      parameters_.inputs[input_count_++] = input<std::byte>(arguments_, index);
      has_aligned_operands = has_aligned_operands && is_aligned(arguments_.inputs[index]);
    }
    for (const int index : segment.outputs) {
      parameters_.outputs[output_count_++] = output<std::byte>(arguments_, index);
      has_aligned_operands = has_aligned_operands && is_aligned(arguments_.outputs[index]);
    }
    parameters_.aligned_segments |= has_aligned_operands ? 1U << segment_count_ : 0;
    parameters_.scalar_offsets[segment_count_] = static_cast<std::uint8_t>(scalar_offset);
    parameters_.element_counts[segment_count_] = segment.element_count;
    parameters_.first_blocks[segment_count_++] = static_cast<unsigned>(block_count_);
    block_count_ += divide_up(segment.element_count, dense_threads * quad_lanes);
    return true;
  }

  const Parameters& get_parameters() const { return parameters_; }
  Grid get_grid() const { return {block_count_, dense_threads}; }

 private:
  // Values are compared on each run, and as bits, which distinguishes -0 from 0.
  int find_or_add_scalars(const Segment& segment) {
    const auto count = static_cast<int>(segment.scalars.size());
    if (count == 0) return 0;
    float values[MapPattern::max_scalars] = {};
    for (int index = 0; index < count; ++index) {
      values[index] = convert_scalar<float>(arguments_.scalars[segment.scalars[index]]);
    }
    for (int offset = 0; offset < scalar_count_; offset += count) {
      if (std::memcmp(parameters_.scalars + offset, values, count * sizeof(float)) == 0)
        return offset;
    }
    if (scalar_count_ + count > Parameters::max_scalars) return -1;
    std::copy_n(values, count, parameters_.scalars + scalar_count_);
    return std::exchange(scalar_count_, scalar_count_ + count);
  }

  const Arguments& arguments_;
  Parameters parameters_ = {};
  int segment_count_ = 0, input_count_ = 0, output_count_ = 0, scalar_count_ = 0;
  std::int64_t block_count_ = 0;
};

template <class Parameters, class KernelFunction>
Routine prepare_segments(KernelFunction kernel, std::span<const Launch> maps) {
  return {[kernel, segments = list_segments(maps)](const Arguments& arguments) {
    for (auto next = segments.begin(); next != segments.end();) {
      ParameterBuilder<Parameters> builder(arguments);
      while (next != segments.end() && builder.try_add(*next)) ++next;
      launch_programmatic(arguments, kernel, builder.get_grid(), builder.get_parameters());
    }
  }};
}

Routine prepare_dense_maps(std::span<const Launch> maps) {
  constexpr int single_count = count_patterns_up_to(PatternKind::Dense);
  constexpr int multi_count = count_patterns_up_to(PatternKind::Update);
  const int index = match_dense_pattern(maps[0])->pattern_index;
  if (maps.size() == 1 && !maps[0].guarded && index < single_count) {
    return prepare_segments<SingleTensor>(
        get_single_tensor_kernel(index, std::make_integer_sequence<int, single_count>()), maps);
  }
  return prepare_segments<MultiTensor>(
      get_multi_tensor_kernel(index, std::make_integer_sequence<int, multi_count>()), maps);
}

Routine prepare_dense_map(const Launch& map) {
  Routine routine = prepare_dense_maps({&map, 1});
  allow_in_place(routine, map, 0);
  return routine;
}

}  // namespace

bool is_dense_map(const Launch& map, const kernels::MapLayout& layout) {
  const auto has_unit_stride = [](const Shape& strides) { return strides == Shape{1}; };
  return std::ranges::all_of(layout.input_strides, has_unit_stride) &&
         std::ranges::all_of(layout.output_strides, has_unit_stride) &&
         has_only_dtypes(map, {DType::Float32}) && match_dense_pattern(map);
}

bool can_share_dense_kernel(const Launch& a, const Launch& b) {
  return a.guarded == b.guarded &&
         match_dense_pattern(a)->pattern_index == match_dense_pattern(b)->pattern_index;
}

int get_multi_tensor_capacity(const Launch& dense_map) {
  const MapPattern& pattern = pattern_table.patterns[match_dense_pattern(dense_map)->pattern_index];
  const int input_count = std::max(pattern.input_count - pattern.in_place_count, 1);
  return std::min({MultiTensor::max_segments, MultiTensor::max_inputs / input_count,
                   MultiTensor::max_outputs / pattern.output_count});
}

void install_dense_maps() {
  dense_map_kernel.implement(device_type, prepare_dense_map);
  multi_tensor_map_kernel.implement(device_type, [](const Launch& joined) {
    return prepare_dense_maps(kernels::members_of(joined));
  });
}

}  // namespace spool::gpu::inline SPOOL_TARGET
