#pragma once

// The ways to compute a convolution. conv.cpp chooses among them.

#include "cpu/conv_geometry.h"

namespace spool::cpu {

/// The forward pass or the input's gradient, as the geometry says.
Routine direct_conv(const Launch& launch, const ConvGeometry& geometry);
Routine direct_weight_grad(const Launch& launch, const ConvGeometry& geometry);

/// For float32 results of so few channels that the direct method would leave most lanes empty.
bool is_narrow(const Launch& launch, const ConvGeometry& geometry);
Routine narrow_conv(const Launch& launch, const ConvGeometry& geometry);

/// For a float32 depthwise convolution whose channels lie in long rows.
bool rowwise_conv_pays(const Launch& launch, const ConvGeometry& geometry);
Routine rowwise_conv(const Launch& launch, const ConvGeometry& geometry);
bool rowwise_weight_grad_pays(const ConvGeometry& geometry);
Routine rowwise_weight_grad(const ConvGeometry& geometry);

/// Whether Winograd's method can do a float32 convolution, and is expected to be faster.
bool winograd_pays(const ConvGeometry& geometry);

/// Both use direct sums wherever their guards cannot bound the error.
Routine winograd_conv(const Launch& launch, const ConvGeometry& geometry);
Routine winograd_weight_grad(const ConvGeometry& geometry, Routine direct);

}  // namespace spool::cpu
