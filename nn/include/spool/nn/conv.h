#pragma once

// Layers from [N, in_channels, ...] to [N, out_channels, ...].

#include "spool/nn/layer.h"
#include "spool/ops/conv.h"

namespace spool::nn {

struct Conv1dOptions {
  std::int64_t stride = 1;
  Padding padding;
  std::int64_t dilation = 1;
  std::int64_t groups = 1;
  bool bias = true;
};

class Conv1d : public Weighted<Conv1d> {
 public:
  Conv1d(std::int64_t in_channels, std::int64_t out_channels, std::int64_t kernel_size,
         const Conv1dOptions& options = {}, Where where = Where::current());
  Tensor forward(const Tensor& x) const;

 private:
  ConvOptions options_;
};

struct ConvLayerOptions {
  PerAxis stride = 1;
  PaddingNd padding;
  PerAxis dilation = 1;
  std::int64_t groups = 1;
  bool bias = true;
};

template <int Axes>
class Conv : public Weighted<Conv<Axes>> {
 public:
  Conv(std::int64_t in_channels, std::int64_t out_channels, const PerAxis& kernel_size,
       const ConvLayerOptions& options = {}, Where where = Where::current());
  Tensor forward(const Tensor& x) const;

 private:
  ConvNdOptions options_;
};

using Conv2d = Conv<2>;
using Conv3d = Conv<3>;

struct ConvTranspose1dOptions {
  std::int64_t stride = 1;
  std::int64_t padding = 0;
  std::int64_t output_padding = 0;
  std::int64_t dilation = 1;
  std::int64_t groups = 1;
  bool bias = true;
};

class ConvTranspose1d : public Weighted<ConvTranspose1d> {
 public:
  ConvTranspose1d(std::int64_t in_channels, std::int64_t out_channels, std::int64_t kernel_size,
                  const ConvTranspose1dOptions& options = {}, Where where = Where::current());
  Tensor forward(const Tensor& x) const;

 private:
  ConvTransposeOptions options_;
};

}  // namespace spool::nn
