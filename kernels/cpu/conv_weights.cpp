#include "cpu/conv_weights.h"

#include <algorithm>
#include <optional>

namespace spool::cpu {
namespace {

/// For a channel, a tap and a column.
using Three = std::array<Index, 3>;

/// The distance in the weight from each tap to the next, if it is always the same.
std::optional<Index> tap_step(const ConvGeometry& geometry) {
  const std::vector<ConvGeometry::Tap>& taps = geometry.taps;
  const Index step = taps.size() > 1 ? taps[1].weight - taps[0].weight : 1;
  const auto differs = [&](const auto& a, const auto& b) { return b.weight - a.weight != step; };
  if (std::ranges::adjacent_find(taps, differs) != taps.end()) return std::nullopt;
  return step;
}

/// Copies from `outer` to `inner` if reading, or else back.
template <bool reading, class T>
void transfer(T* inner, Three inner_steps, T* outer, Three outer_steps, Three sizes) {
  if (!reading) {
    std::swap(inner, outer);
    std::swap(inner_steps, outer_steps);
  }
  copy_box<T>(inner, {0, 0, inner_steps[0], inner_steps[1], inner_steps[2]}, outer,
              {0, 0, outer_steps[0], outer_steps[1], outer_steps[2]},
              {1, 1, sizes[0], sizes[1], sizes[2]});
}

constexpr Index buffer_size = 4096;

/// The same, through a dense buffer, for some channels at a time.
template <bool reading, class T>
void transfer_by_buffer(T* inner, Three inner_steps, T* outer, Three outer_steps, Three sizes) {
  T buffer[buffer_size];
  const auto [depth, taps, width] = sizes;
  const Three steps{taps * width, width, 1};
  const Index block = buffer_size / steps[0];
  for (Index first = 0; first < depth; first += block) {
    const Three some{std::min(block, depth - first), taps, width};
    T* near = inner + first * inner_steps[0];
    if (!reading) transfer<reading>(near, inner_steps, buffer, steps, some);
    transfer<reading>(buffer, steps, outer + first * outer_steps[0], outer_steps, some);
    if (reading) transfer<reading>(near, inner_steps, buffer, steps, some);
  }
}

template <bool reading, class T>
void move_weights(const ConvGeometry& geometry, const WeightPanel<T>& panel, T* weight) {
  const Index taps = std::ssize(geometry.taps);
  const Index depth = panel.depth.size();
  const Index width = panel.columns.size();
  if (taps == 0) return;
  weight += panel.group * geometry.weight_group + panel.depth.begin * geometry.weight_depth +
            panel.columns.begin * geometry.weight_column;
  const Three sizes{depth, taps, width};
  const Three own_steps{geometry.weight_depth, 1, geometry.weight_column};
  const Three panel_steps{panel.channel_stride, panel.tap_stride, 1};

  // The input's gradient meets the taps last to first, and is best read first to last.
  const std::optional<Index> step = tap_step(geometry);
  if (step == -1) {
    return transfer<reading>(panel.data + (taps - 1) * panel.tap_stride,
                             {panel.channel_stride, -panel.tap_stride, 1},
                             weight + geometry.taps.back().weight, own_steps, sizes);
  }
  if (step == 1) {
    // Going forward, the usual layout transposes at vector speed only into [channel][tap].
    const bool reorders = taps > 1 && depth > 1 && geometry.weight_depth == taps &&
                          panel.channel_stride != taps * panel.tap_stride;
    const auto how = reorders && taps * width <= buffer_size ? transfer_by_buffer<reading, T>
                                                             : transfer<reading, T>;
    return how(panel.data, panel_steps, weight + geometry.taps[0].weight, own_steps, sizes);
  }
  constexpr Index channels_in_cache = 32;
  for (Index first = 0; first < depth; first += channels_in_cache) {
    for (Index tap = 0; tap < taps; ++tap) {
      transfer<reading>(panel.data + first * panel.channel_stride + tap * panel.tap_stride,
                        panel_steps, weight + first * own_steps[0] + geometry.taps[tap].weight,
                        own_steps, {std::min(channels_in_cache, depth - first), 1, width});
    }
  }
}

}  // namespace

template <class T>
void read_weights(const ConvGeometry& geometry, const WeightPanel<T>& panel, const T* weight) {
  move_weights<true>(geometry, panel, const_cast<T*>(weight));
}

template <class T>
void write_weights(const ConvGeometry& geometry, const WeightPanel<T>& panel, T* weight) {
  move_weights<false>(geometry, panel, weight);
}

template void read_weights(const ConvGeometry&, const WeightPanel<float>&, const float*);
template void read_weights(const ConvGeometry&, const WeightPanel<double>&, const double*);
template void write_weights(const ConvGeometry&, const WeightPanel<float>&, float*);
template void write_weights(const ConvGeometry&, const WeightPanel<double>&, double*);

}  // namespace spool::cpu
