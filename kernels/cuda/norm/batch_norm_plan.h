#pragma once

// The operands of batch norm launches after fusion, and their division into blocks.

#include <optional>

#include "cuda/quad_layout.h"

namespace spool::gpu::inline SPOOL_TARGET {

/// The attributes of both kernels. Forward applies, in this order, relu, a max pool whose windows
/// tile the last axis, and a sum over the spatial axes. Backward applies their derivatives.
struct BatchNormFusion {
  std::int64_t has_relu = 0;
  std::int64_t window = 0;  ///< 0 for no pool.
  std::int64_t pooled_length = 0;
  std::int64_t has_divisor = 0;  ///< Of the sums, or of dy.
};

/// A launch lists a prefix of each enumeration. The op gives those of kernels/batch_norm.h.
struct BatchNormForward {
  enum Input : std::uint8_t { X, Weight, Bias, Mean, Variance, Counter, input_count };
  enum Output : std::uint8_t {
    Y,
    Statistics,
    NewMean,
    NewVariance,
    NewCounter,
    Pooled,
    Winners,
    Sums,
    OldMean,
    OldVariance,
    OldCounter,
    output_count
  };
  enum Scalar : std::uint8_t {
    Eps,
    MeanMomentum,
    VarianceMomentum,
    Increment,
    Divisor,
    scalar_count
  };
};

struct BatchNormBackward {
  enum Input : std::uint8_t { X, Dy, Statistics, Winners, input_count };
  enum Output : std::uint8_t { Dx, WeightGrad, BiasGrad };
};

inline constexpr int max_channel_threads = 1024;
inline constexpr int max_quads_per_thread = 4;

/// A channel that fits the registers of one block takes one kernel. A longer one is split among
/// blocks, and takes a kernel that leaves each block's sums and then one that adds and applies
/// them.
enum class ChannelPhase : std::int32_t { Whole, PartialSums, Apply, Inference };

struct ChannelLayout {
  QuadAxis axis;  ///< Of a row, which is one channel of one sample.
  FastDivmod channels;
  int sample_count;
  int row_length;
  int window, pooled_length;
  int split_count;
  float inverse_count;  ///< 1 / the elements of a channel.
  ChannelPhase phase;
};

struct ChannelPlan {
  ChannelLayout layout;
  int quads_per_thread;
  int thread_count;

  /// The strides of x, seen as [N, C, L].
  Shape get_strides() const;
};

/// With `needs_whole_channel`, even inference gives a channel one block if it can.
ChannelPlan plan_channels(const Launch& launch, bool is_training, bool needs_whole_channel);

/// The strides of an operand [N, C, ...] seen as [N, C, L], if it has any.
std::optional<Shape> get_row_strides(const Operand& operand);

}  // namespace spool::gpu::inline SPOOL_TARGET
