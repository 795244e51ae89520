#include "cpu/conv_geometry.h"

#include <algorithm>
#include <tuple>

namespace spool::cpu {
namespace {

ConvAxis describe_axis(bool forward, const kernels::WindowAxis& window, Index results,
                       Index weight_stride) {
  ConvAxis axis;
  axis.stride = forward ? window.stride : 1;
  axis.phases = forward ? 1 : std::min(window.stride, results);
  axis.steps = divide_up(results, axis.phases);
  for (Index tap = 0; tap < window.size; ++tap) {
    const Index reach = tap * window.dilation - window.padding;
    const Index phase = forward ? 0 : (reach % window.stride + window.stride) % window.stride;
    if (phase >= axis.phases) continue;
    axis.taps.push_back(
        {forward ? reach : (phase - reach) / window.stride, phase, tap * weight_stride});
  }
  if (axis.taps.empty()) return axis;
  std::ranges::sort(axis.taps, {}, [](const auto& tap) { return std::pair(tap.phase, tap.shift); });
  const auto [least, greatest] = std::ranges::minmax(axis.taps, {}, &ConvAxis::Tap::shift);
  axis.least_shift = least.shift;
  axis.span = greatest.shift - least.shift + 1;
  return axis;
}

Range taps_of_phase(const ConvAxis& axis, Index phase) {
  const auto found = std::ranges::equal_range(axis.taps, phase, {}, &ConvAxis::Tap::phase);
  return {found.begin() - axis.taps.begin(), found.end() - axis.taps.begin()};
}

// Few enough channels for their rows to be read side by side, whatever the layout.
Index bundle_size(Index channels, Index lanes) {
  for (const Index multiple : {lanes, Index{1}}) {
    for (Index size = 4 * lanes; size >= lanes; size -= multiple) {
      if (channels % size == 0) return size;
    }
  }
  return channels;
}

}  // namespace

ConvGeometry::ConvGeometry(Direction direction, const Operand& source_operand,
                           const Operand& weight_operand, const Operand& result_operand,
                           const kernels::Convolution& how, Index lanes)
    : forward(direction == Direction::Forward), source(source_operand), result(result_operand) {
  const BoxLayout weight(weight_operand);
  axes[0] = describe_axis(true, {}, result.sizes[0], 0);
  for (int axis = 1; axis < channel_axis; ++axis) {
    axes[axis] =
        describe_axis(forward, how.window.axes[axis - 1], result.sizes[axis], weight.strides[axis]);
  }
  for_each_line({axes[1].phases, axes[2].phases, axes[3].phases}, [&](const Axes& phase) {
    const Range ranges[] = {taps_of_phase(axes[1], phase[0]), taps_of_phase(axes[2], phase[1]),
                            taps_of_phase(axes[3], phase[2])};
    const Index first = std::ssize(taps);
    for_each_line({ranges[0].size(), ranges[1].size(), ranges[2].size()}, [&](const Axes& at) {
      Tap& tap = taps.emplace_back();
      for (int axis = 1; axis < channel_axis; ++axis) {
        tap.index[axis] = ranges[axis - 1].begin + at[axis - 1];
        tap.weight += axes[axis].taps[tap.index[axis]].weight;
      }
    });
    phases.push_back({{0, phase[0], phase[1], phase[2]}, {first, std::ssize(taps)}});
  });

  groups = how.groups;
  depth = channels = source.sizes[channel_axis] / groups;
  columns = result.sizes[channel_axis] / groups;
  weight_group = weight.sizes[0] / groups * weight.strides[0];
  weight_depth = weight.strides[forward ? channel_axis : 0];
  weight_column = weight.strides[forward ? 0 : channel_axis];
  depthwise = groups > 1 && channels == 1 && columns == 1;
  if (depthwise) {
    channels = columns = bundle_size(groups, lanes);
    groups /= columns;
    weight_column = weight.strides[0];
    weight_group = columns * weight_column;
  }
}

bool ConvGeometry::is_one_dimensional() const {
  const auto is_unit = [&](int axis) {
    return result.sizes[axis] == 1 && axes[axis].taps.size() == 1 && axes[axis].least_shift == 0 &&
           axes[axis].taps[0].weight == 0;
  };
  return is_unit(1) && is_unit(2);
}

Range ConvGeometry::needed_taps(const Phase& phase, Range steps) const {
  if (!is_one_dimensional()) return phase.taps;
  const auto first_from = [&](Index shift) {
    const auto all = axes[width_axis].taps.begin();
    return std::ranges::lower_bound(all + phase.taps.begin, all + phase.taps.end, shift, {},
                                    &ConvAxis::Tap::shift) -
           all;
  };
  const Index stride = axes[width_axis].stride;
  return {first_from((1 - steps.end) * stride),
          first_from(source.sizes[width_axis] - steps.begin * stride)};
}

bool ConvGeometry::reads_source(const Axes& step, const Tap& tap) const {
  for (int axis = 1; axis < channel_axis; ++axis) {
    const Index position = step[axis] * axes[axis].stride + axes[axis].taps[tap.index[axis]].shift;
    if (position < 0 || position >= source.sizes[axis]) return false;
  }
  return true;
}

double ConvGeometry::cycles(Index lanes) const {
  constexpr double most_steps_in_a_chunk = 512;
  const double reach = (source.sizes[width_axis] + most_steps_in_a_chunk) / axes[width_axis].span;
  const double needed = forward || !is_one_dimensional() ? 1 : std::min(reach, 1.0);
  const double sums = 0.5 * needed * terms() * divide_up(columns, lanes);
  return (sums + 0.5 * (channels + columns * std::ssize(phases))) * points_in(steps()) * groups;
}

}  // namespace spool::cpu
