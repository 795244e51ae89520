#pragma once

// Convolution, on [batch, channels, length] or with two or three spatial axes.

#include <concepts>

#include "spool/tensor.h"

namespace spool {

/// The zeros around a convolution's input: a count for both ends, {left, right}, "same" (the
/// output has ceil(length / stride) positions; an odd zero goes on the right), "causal" (all on the
/// left, so that no output sees the future) or "valid" (none).
struct Padding {
  enum class Kind : std::uint8_t { Explicit, Same, Causal };

  constexpr Padding() = default;
  template <std::integral T>
  constexpr Padding(T both) : left(both), right(both) {}
  constexpr Padding(std::int64_t before, std::int64_t after) : left(before), right(after) {}
  constexpr Padding(Kind rule) : kind(rule) {}
  Padding(const char* name, Where where = Where::current());

  static constexpr Kind same = Kind::Same;
  static constexpr Kind causal = Kind::Causal;

  Kind kind = Kind::Explicit;
  std::int64_t left = 0;
  std::int64_t right = 0;
};

struct ConvOptions {
  std::int64_t stride = 1;
  Padding padding;
  std::int64_t dilation = 1;
  std::int64_t groups = 1;
};

/// x [N, C, L], weight [K, C / groups, kernel] and the optional bias [K] give [N, K, L'].
Tensor conv1d(TensorArg x, const Tensor& weight, const Tensor& bias = {},
              const ConvOptions& options = {});

/// One number for all spatial axes, or a list with one for each.
struct PerAxis {
  template <std::integral T>
  PerAxis(T all) : values{static_cast<std::int64_t>(all)} {}
  PerAxis(std::initializer_list<std::int64_t> each) : values(each) {}
  PerAxis(const Shape& each) : values(each) {}

  /// The numbers for that many axes. Throws ValueError, naming the option, if they do not fit.
  Shape for_axes(int axes, const char* option) const;

  Shape values;
};

/// As Padding, but a list gives each spatial axis its count for both ends.
struct PaddingNd {
  PaddingNd() = default;
  template <std::integral T>
  PaddingNd(T all) : counts(all) {}
  PaddingNd(std::initializer_list<std::int64_t> each) : counts(each) {}
  PaddingNd(const PerAxis& each) : counts(each) {}
  PaddingNd(Padding::Kind rule) : kind(rule) {}
  PaddingNd(const char* name, Where where = Where::current()) : kind(Padding(name, where).kind) {}

  Padding::Kind kind = Padding::Kind::Explicit;
  PerAxis counts = 0;
};

struct ConvNdOptions {
  PerAxis stride = 1;
  PaddingNd padding;
  PerAxis dilation = 1;
  std::int64_t groups = 1;
};

Tensor conv2d(TensorArg x, const Tensor& weight, const Tensor& bias = {},
              const ConvNdOptions& options = {});
Tensor conv3d(TensorArg x, const Tensor& weight, const Tensor& bias = {},
              const ConvNdOptions& options = {});

struct ConvTransposeOptions {
  std::int64_t stride = 1;
  std::int64_t padding = 0;
  std::int64_t output_padding = 0;
  std::int64_t dilation = 1;
  std::int64_t groups = 1;
};

/// conv1d's input gradient as a layer. The weight is [C, K / groups, kernel].
Tensor conv_transpose1d(TensorArg x, const Tensor& weight, const Tensor& bias = {},
                        const ConvTransposeOptions& options = {});

}  // namespace spool
