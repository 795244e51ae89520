#pragma once

// A convolution as sums over windows. The forward pass and the input's gradient are both
//   result[j * phases + tap.phase] += source[j * stride + tap.shift] * weight[tap]
// on each axis. Forward has one phase. The gradient has stride 1, and a phase for each position in
// the convolution's stride, so it multiplies no inserted zeros.

#include <vector>

#include "cpu/box.h"
#include "spool/kernels/conv.h"

namespace spool::cpu {

struct ConvAxis {
  struct Tap {
    Index shift;
    Index phase;
    Index weight;  ///< Its offset in the weight.
  };

  Index stride = 1;
  Index phases = 1;
  Index steps = 1;        ///< How many values j takes.
  std::vector<Tap> taps;  ///< By phase, then by shift.
  Index least_shift = 0;
  Index span = 1;  ///< From the least shift to the greatest, both included.

  /// From one shift to the next, if there is one phase.
  Index tap_spacing() const { return taps.size() > 1 ? taps[1].shift - taps[0].shift : 1; }
};

struct ConvGeometry {
  enum class Direction : std::uint8_t { Forward, Backward };

  ConvGeometry(Direction direction, const Operand& source, const Operand& weight,
               const Operand& result, const kernels::Convolution& how, Index lanes);

  /// One tap on each spatial axis.
  struct Tap {
    Axes index;
    Index weight;
  };

  /// The taps that write the same results.
  struct Phase {
    Axes position;
    Range taps;
  };

  bool forward;
  BoxLayout source, result;
  std::array<ConvAxis, channel_axis> axes;  ///< The sample axis has one tap.
  std::vector<Tap> taps;                    ///< By phase.
  std::vector<Phase> phases;

  /// A depthwise convolution's groups are bundled, and each column reads its own channel.
  bool depthwise = false;
  Index groups = 1;
  Index channels = 1;  ///< Of the source, in one group.
  Index columns = 1;   ///< The result's channels in one group.
  Index depth = 1;     ///< The channels that one sum runs over.

  /// The weight's strides.
  Index weight_group = 0, weight_depth = 0, weight_column = 0;

  Index terms() const { return std::ssize(taps) * depth; }
  Axes steps() const { return {axes[0].steps, axes[1].steps, axes[2].steps, axes[3].steps, 1}; }

  /// Whether only the width axis has a window.
  bool is_one_dimensional() const;

  /// Those of a phase's taps that a range of steps needs. In a 1-D convolution whose filter is
  /// longer than its source, most taps fall outside the source.
  Range needed_taps(const Phase& phase, Range steps) const;

  /// False if `tap` reads padding at `step`.
  bool reads_source(const Axes& step, const Tap& tap) const;

  /// Where a group's channels start.
  Index source_offset(Index group) const { return group * channels * source.strides[channel_axis]; }
  Index result_offset(Index group) const { return group * columns * result.strides[channel_axis]; }

  /// An estimate for the whole direct convolution.
  double cycles(Index lanes) const;
};

}  // namespace spool::cpu
