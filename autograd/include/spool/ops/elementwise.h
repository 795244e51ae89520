#pragma once

// Elementwise ops. Operands broadcast and dtypes promote as in PyTorch.

#include <optional>

#include "spool/tensor.h"

namespace spool {

Tensor operator+(TensorArg a, TensorOrScalar b);
Tensor operator-(TensorArg a, TensorOrScalar b);
Tensor operator*(TensorArg a, TensorOrScalar b);
Tensor operator/(TensorArg a, TensorOrScalar b);  ///< Integers divide as float32.
Tensor operator+(Scalar a, TensorArg b);
Tensor operator-(Scalar a, TensorArg b);
Tensor operator*(Scalar a, TensorArg b);
Tensor operator/(Scalar a, TensorArg b);
Tensor operator-(TensorArg x);

inline Tensor operator+=(TensorArg a, TensorOrScalar b) { return a->add_(b, a.where); }
inline Tensor operator-=(TensorArg a, TensorOrScalar b) { return a->sub_(b, a.where); }
inline Tensor operator*=(TensorArg a, TensorOrScalar b) { return a->mul_(b, a.where); }
inline Tensor operator/=(TensorArg a, TensorOrScalar b) { return a->div_(b, a.where); }

/// Two integer operands give an exact integer result, and a negative exponent then throws. To check
/// an integer tensor of exponents, it waits for the device.
Tensor pow(TensorArg base, TensorOrScalar exponent);
Tensor pow(Scalar base, TensorArg exponent);
Tensor maximum(TensorArg a, TensorOrScalar b);
Tensor minimum(TensorArg a, TensorOrScalar b);

/// a + (b - a) * weight.
Tensor lerp(TensorArg a, const Tensor& b, TensorOrScalar weight);

/// Either bound may be std::nullopt.
Tensor clamp(TensorArg x, std::optional<Scalar> min, std::optional<Scalar> max = std::nullopt);

Tensor abs(TensorArg x);
Tensor sign(TensorArg x);
Tensor floor(TensorArg x);
Tensor square(TensorArg x);
Tensor sqrt(TensorArg x);
Tensor rsqrt(TensorArg x);
Tensor exp(TensorArg x);
Tensor log(TensorArg x);
Tensor log1p(TensorArg x);
Tensor erf(TensorArg x);
Tensor sin(TensorArg x);
Tensor cos(TensorArg x);

Tensor relu(TensorArg x);
Tensor leaky_relu(TensorArg x, double negative_slope = 0.01);
Tensor tanh(TensorArg x);
Tensor sigmoid(TensorArg x);
Tensor softplus(TensorArg x);  ///< log(1 + exp(x)), without overflow.
Tensor silu(TensorArg x);
Tensor gelu(TensorArg x);  ///< The exact form, with erf.

// Comparisons give bool tensors.
Tensor operator==(TensorArg a, TensorOrScalar b);
Tensor operator!=(TensorArg a, TensorOrScalar b);
Tensor operator<(TensorArg a, TensorOrScalar b);
Tensor operator<=(TensorArg a, TensorOrScalar b);
Tensor operator>(TensorArg a, TensorOrScalar b);
Tensor operator>=(TensorArg a, TensorOrScalar b);
Tensor operator==(Scalar a, TensorArg b);
Tensor operator!=(Scalar a, TensorArg b);
Tensor operator<(Scalar a, TensorArg b);
Tensor operator<=(Scalar a, TensorArg b);
Tensor operator>(Scalar a, TensorArg b);
Tensor operator>=(Scalar a, TensorArg b);
Tensor isnan(TensorArg x);
Tensor isfinite(TensorArg x);

// These take bool tensors.
Tensor operator&(TensorArg a, const Tensor& b);
Tensor operator|(TensorArg a, const Tensor& b);
Tensor operator~(TensorArg x);

/// a where the bool `condition` holds, and b elsewhere.
Tensor where(TensorArg condition, TensorOrScalar a, TensorOrScalar b);

/// x, with `value` where the bool `mask` holds. The mask broadcasts to the shape of x.
Tensor masked_fill(TensorArg x, const Tensor& mask, Scalar value);

/// While training, zeroes each element with probability p and scales the rest by 1 / (1 - p).
Tensor dropout(TensorArg x, double p = 0.5, bool training = true);
Tensor dropout_(TensorArg x, double p = 0.5, bool training = true);

}  // namespace spool
