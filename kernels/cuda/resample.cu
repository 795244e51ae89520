// A thread makes one position of many lines, which share the work of finding its taps and weights.
// Threads follow the output's order in memory, so that their accesses coalesce.

#include "spool/kernels/resample.h"

#include <algorithm>

#include "cuda/platform.h"
#include "cuda/walk.h"
#include "cuda/warp_collectives.cuh"
#include "src/element_types.h"

namespace spool::gpu::inline SPOOL_TARGET {
namespace {

using kernels::convert;
using kernels::Resampling;

constexpr int block_threads = 128;
constexpr int max_cached_taps = 6;

enum Track : std::uint8_t { Source, Target, Result, Line, TrackCount };

/// A thread's lines are `line_step` apart along one axis of `line_count`.
struct ResampleLayout {
  Resampling resampling;
  Walk<TrackCount> items;
  std::int64_t tap_stride;
  std::int64_t line_count, line_step;
  std::int64_t source_step, target_step;  // Between a thread's lines.
  int lines_per_thread;
  int lane_count;  // Threads that share the taps of each result.
};

/// Sums in double, for any number of taps. All lanes of a warp call it if they share taps.
template <class T>
__device__ __forceinline__ void sum_long_windows(const ResampleLayout& layout, std::int64_t result,
                                                 Resampling::Span span, int line_count,
                                                 Global<const T> x, Global<T> y) {
  constexpr int batch_size = 4;  // Lines that share each weight.
  const Resampling& resampling = layout.resampling;
  const int lane = get_lane_index() & (layout.lane_count - 1);
  const double first_weight = resampling.weight(result, span.begin);
#pragma unroll 1
  for (int first = 0; first < layout.lines_per_thread; first += batch_size) {
    double sums[batch_size];
#pragma unroll
    for (double& sum : sums) sum = span.begin < span.end ? -0.0 : 0.0;
    const auto add_tap = [&](std::int64_t tap, double weight) {
#pragma unroll
      for (int i = 0; i < batch_size; ++i) {
        const std::int64_t offset = (first + i) * layout.source_step + tap * layout.tap_stride;
        sums[i] +=
            weight * (first + i < line_count ? convert<kernels::ComputeType<T>, T>(x[offset]) : 0);
      }
    };
    if (resampling.has_equal_weights()) {
#pragma unroll 4
      for (auto tap = span.begin + lane; tap < span.end; tap += layout.lane_count) {
        add_tap(tap, first_weight);
      }
    } else {
#pragma unroll 1
      for (auto tap = span.begin + lane; tap < span.end; tap += layout.lane_count) {
        add_tap(tap, resampling.weight(result, tap));
      }
    }
#pragma unroll
    for (int i = 0; i < batch_size; ++i) {
      const double sum = sum_lanes(sums[i], layout.lane_count);
      if (lane == 0 && first + i < line_count)
        y[(first + i) * layout.target_step] = convert<T>(sum);
    }
  }
}

/// Windows of up to `cached_taps` keep their weights in registers.
template <class Stored, int cached_taps>
__global__ void __launch_bounds__(block_threads)
    resample(SPOOL_CONSTANT(ResampleLayout) layout, Global<const Stored> x, Global<Stored> y) {
  using T = kernels::ComputeType<Stored>;
  const std::int64_t item = first_item() >> find_highest_bit(layout.lane_count);
  const auto offsets = layout.items.at(std::min(item, layout.items.count - 1));
  const Resampling::Span span = layout.resampling.sources(offsets[Result]);
  const bool has_last_line =
      offsets[Line] + (layout.lines_per_thread - 1) * layout.line_step < layout.line_count;
  const int line_count =
      item < layout.items.count ? layout.lines_per_thread - (has_last_line ? 0 : 1) : 0;
  x += offsets[Source];
  y += offsets[Target];
  if constexpr (std::is_floating_point_v<T>) {
    if (layout.lane_count > 1 || span.end - span.begin > cached_taps) {
      wait_for_predecessors();
      return sum_long_windows<Stored>(layout, offsets[Result], span, line_count, x, y);
    }
  }

  constexpr int batch_size = cached_taps > 2 ? 4 : 8;  // Lines whose loads are in flight together.
  const auto tap_count = static_cast<int>(span.end - span.begin);
  T weights[cached_taps] = {};
#pragma unroll 1
  for (int tap = 0; tap < tap_count; ++tap) {
    const T weight = T(layout.resampling.weight(offsets[Result], span.begin + tap));
#pragma unroll
    for (int i = 0; i < cached_taps; ++i) weights[i] = i == tap ? weight : weights[i];
  }
  x += span.begin * layout.tap_stride;
  wait_for_predecessors();
#pragma unroll 1
  for (int remaining = line_count; remaining > 0; remaining -= batch_size) {
    T values[batch_size][cached_taps];
#pragma unroll
    for (int i = 0; i < batch_size; ++i, x += layout.source_step) {
#pragma unroll
      for (int tap = 0; tap < cached_taps; ++tap) {
        // An absent tap adds -0, so that a single term keeps its sign.
        values[i][tap] = i < remaining && tap < tap_count
                             ? convert<T, Stored>(x[tap * layout.tap_stride])
                             : -T(0);
      }
    }
#pragma unroll
    for (int i = 0; i < batch_size; ++i, y += layout.target_step) {
      T sum = tap_count > 0 ? -T(0) : T(0);
#pragma unroll
      for (int tap = 0; tap < cached_taps; ++tap) sum += weights[tap] * values[i][tap];
      if (i < remaining) y[0] = convert<Stored>(sum);
    }
  }
}

ResampleLayout make_layout(const Resampling& resampling, const Operand& x, const Operand& y,
                           std::int64_t tap_count) {
  constexpr std::int64_t max_lines_per_thread = 32;
  constexpr std::int64_t saturating_threads = 1 << 17;
  const auto axis = static_cast<int>(resampling.axis);
  ResampleLayout layout{.resampling = resampling, .tap_stride = x.strides[axis], .lane_count = 1};
  if (tap_count > max_cached_taps &&
      (layout.tap_stride == 1 || y.shape.numel() < saturating_threads / warp_size)) {
    layout.lane_count = power_of_two_for(tap_count / max_cached_taps, warp_size);
  }

  Walk<2> lines;
  for (int other = x.shape.rank() - 1; other >= 0; --other) {
    if (other != axis) lines.add_outer(x.shape[other], {x.strides[other], y.strides[other]});
  }
  // A thread loops along the outermost axis that is long enough to leave a warp's stores adjacent.
  int loop_axis = -1;
  std::int64_t lines_per_thread = 1;
  for (int i = 0; i < lines.rank; ++i) {
    const std::int64_t stride = std::min<std::int64_t>(lines.strides[i][Target], warp_size);
    const std::int64_t count =
        std::min({lines.sizes[i].value() * stride / warp_size, max_lines_per_thread,
                  divide_up(y.shape.numel() * layout.lane_count, saturating_threads)});
    if (count < lines_per_thread) continue;
    loop_axis = i;
    lines_per_thread = count;
  }
  layout.line_count = loop_axis < 0 ? 1 : lines.sizes[loop_axis].value();
  layout.line_step = divide_up(layout.line_count, lines_per_thread);
  layout.lines_per_thread = static_cast<int>(divide_up(layout.line_count, layout.line_step));

  bool has_results = false;
  for (int i = 0; i <= lines.rank; ++i) {
    if (!has_results && (i == lines.rank || y.strides[axis] < lines.strides[i][Target])) {
      layout.items.add_outer(y.shape[axis], {0, y.strides[axis], 1, 0});
      has_results = true;
    }
    if (i == lines.rank) break;
    const auto [source_stride, target_stride] = lines.strides[i];
    layout.items.add_outer(i == loop_axis ? layout.line_step : lines.sizes[i].value(),
                           {source_stride, target_stride, 0, i == loop_axis ? 1 : 0});
    if (i != loop_axis) continue;
    layout.source_step = source_stride * layout.line_step;
    layout.target_step = target_stride * layout.line_step;
  }
  return layout;
}

Routine prepare_resample(const Launch& call) {
  const auto resampling = call.attributes<Resampling>();
  const Operand& y = call.outputs[0];
  const std::int64_t tap_count = resampling.estimate_tap_count();
  const ResampleLayout layout = make_layout(resampling, call.inputs[0], y, tap_count);
  const Grid grid{divide_up(layout.items.count * layout.lane_count, block_threads), block_threads};
  return kernels::dispatch_stored_type(y.dtype, [&]<class T>(T) {
    // Integers are only copied, and converting 16-bit values takes registers.
    constexpr int cached_taps = std::is_integral_v<T> ? 1 : sizeof(T) == 2 ? 4 : max_cached_taps;
    auto kernel = resample<T, cached_taps>;
    if constexpr (std::is_same_v<T, float>) {
      if (tap_count <= 2) kernel = resample<T, 2>;
    }
    return Routine{[=](const Arguments& arguments) {
      launch_programmatic(arguments, kernel, grid, layout, input<T>(arguments, 0),
                          output<T>(arguments, 0));
    }};
  });
}

}  // namespace

void install_resample() { kernels::resample_kernel.implement(device_type, prepare_resample); }

}  // namespace spool::gpu::inline SPOOL_TARGET
