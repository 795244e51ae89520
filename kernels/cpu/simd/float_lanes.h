// A vector of floats with the operations that formulas use. Included once for each Highway target.

#if defined(SPOOL_FLOAT_LANES_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_FLOAT_LANES_H
#undef SPOOL_FLOAT_LANES_H
#else
#define SPOOL_FLOAT_LANES_H
#endif

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include <cfloat>
#include <cmath>

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
inline constexpr FloatTag floats;
inline constexpr int float_lanes = hn::MaxLanes(FloatTag());

struct Lanes {
  HWY_INLINE Lanes(hn::Vec<FloatTag> vector) : raw(vector) {}
  HWY_INLINE explicit Lanes(float value) : raw(hn::Set(floats, value)) {}
  hn::Vec<FloatTag> raw;
};

struct LaneMask {
  hn::Mask<FloatTag> raw;
};

HWY_INLINE Lanes operator+(Lanes a, Lanes b) { return hn::Add(a.raw, b.raw); }
HWY_INLINE Lanes operator-(Lanes a, Lanes b) { return hn::Sub(a.raw, b.raw); }
HWY_INLINE Lanes operator*(Lanes a, Lanes b) { return hn::Mul(a.raw, b.raw); }
HWY_INLINE Lanes operator/(Lanes a, Lanes b) { return hn::Div(a.raw, b.raw); }
// As a subtraction, the compiler can see that a and -a have one square.
HWY_INLINE Lanes operator-(Lanes a) { return Lanes(-0.F) - a; }
HWY_INLINE LaneMask operator<(Lanes a, Lanes b) { return {hn::Lt(a.raw, b.raw)}; }
HWY_INLINE LaneMask operator<=(Lanes a, Lanes b) { return {hn::Le(a.raw, b.raw)}; }
HWY_INLINE LaneMask operator>(Lanes a, Lanes b) { return b < a; }
HWY_INLINE LaneMask operator>=(Lanes a, Lanes b) { return b <= a; }
HWY_INLINE LaneMask operator==(Lanes a, Lanes b) { return {hn::Eq(a.raw, b.raw)}; }
HWY_INLINE LaneMask operator!=(Lanes a, Lanes b) { return {hn::Not(hn::Eq(a.raw, b.raw))}; }
HWY_INLINE LaneMask operator|(LaneMask a, LaneMask b) { return {hn::Or(a.raw, b.raw)}; }
HWY_INLINE LaneMask operator&(LaneMask a, LaneMask b) { return {hn::And(a.raw, b.raw)}; }

HWY_INLINE Lanes select(LaneMask mask, Lanes yes, Lanes no) {
  return hn::IfThenElse(mask.raw, yes.raw, no.raw);
}
HWY_INLINE Lanes truth(LaneMask mask) { return hn::IfThenElseZero(mask.raw, Lanes(1).raw); }
HWY_INLINE LaneMask is_nan(Lanes a) { return {hn::IsNaN(a.raw)}; }
HWY_INLINE Lanes abs(Lanes a) { return hn::Abs(a.raw); }
HWY_INLINE Lanes sqrt(Lanes a) { return hn::Sqrt(a.raw); }
HWY_INLINE Lanes floor(Lanes a) { return hn::Floor(a.raw); }

/// `fast`, but with the C library's result in the lanes that are outside [low, high] or NaN.
HWY_INLINE Lanes within(float low, float high, Lanes a, Lanes fast, float (*exact)(float)) {
  if (hn::AllTrue(floats, ((a >= Lanes(low)) & (a <= Lanes(high))).raw)) return fast;
  HWY_ALIGN float in[float_lanes];
  HWY_ALIGN float out[float_lanes];
  hn::Store(a.raw, floats, in);
  hn::Store(fast.raw, floats, out);
  for (int lane = 0; lane < float_lanes; ++lane) {
    if (!(in[lane] >= low && in[lane] <= high)) out[lane] = exact(in[lane]);
  }
  return hn::Load(floats, out);
}

HWY_INLINE Lanes clamp(Lanes a, float low, float high) {
  return select(a > Lanes(low), select(a < Lanes(high), a, Lanes(high)), Lanes(low));
}

template <class... Rest>
HWY_INLINE Lanes polynomial(Lanes x, float constant, Rest... rest) {
  if constexpr (sizeof...(Rest) == 0) {
    return Lanes(constant);
  } else {
    return hn::MulAdd(polynomial(x, rest...).raw, x.raw, Lanes(constant).raw);
  }
}

inline constexpr hn::RebindToSigned<FloatTag> whole_numbers;

/// exp(a) as `fraction` times 2 to the power `exponent`.
struct Exponential {
  HWY_INLINE explicit Exponential(Lanes a) : fraction(a) {
    // Floats of this size are whole numbers, which their lowest bits count.
    const auto large = Lanes(0x1.8p23F).raw;
    const auto rounded = hn::MulAdd(a.raw, Lanes(1.442695041F).raw, large);
    exponent = hn::BitCast(whole_numbers, rounded) - hn::BitCast(whole_numbers, large);
    // log 2 in two parts, of which the first gives an exact product.
    const auto n = rounded - large;
    const auto rest =
        hn::MulAdd(n, Lanes(2.12194440e-4F).raw, hn::MulAdd(n, Lanes(-0.693359375F).raw, a.raw));
    fraction = polynomial(rest, 1, 1.F, 0.499999886F, 0.166665182F, 0.0416695372F, 0.00836894219F,
                          0.0013751314F);
  }

  hn::Vec<decltype(whole_numbers)> exponent;
  Lanes fraction;
};

/// For exponents from -126 to 127.
HWY_INLINE Lanes power_of_two(hn::Vec<decltype(whole_numbers)> exponent) {
  return hn::BitCast(floats, hn::ShiftLeft<23>(exponent + hn::Set(whole_numbers, 127)));
}

// The limits underflow to 0 and overflow to infinity.
HWY_INLINE Lanes exp(Lanes a) {
  const Exponential e(hn::Min(hn::Max(a.raw, Lanes(-110).raw), Lanes(90).raw));
  const auto half = hn::ShiftRight<1>(e.exponent);
  return select(is_nan(a), a, e.fraction * power_of_two(half) * power_of_two(e.exponent - half));
}

/// A quicker exp for a <= 0. It gives 0 in place of a subnormal number.
HWY_INLINE Lanes decay(Lanes a) {
  const Exponential e(a);
  return hn::IfThenZeroElse((a < Lanes(-87)).raw, (e.fraction * power_of_two(e.exponent)).raw);
}

HWY_INLINE Lanes tanh(Lanes a) {
  return select(is_nan(a), a, hn::Tanh(floats, clamp(a, -20, 20).raw));
}
HWY_INLINE Lanes log(Lanes a) { return within(FLT_MIN, FLT_MAX, a, hn::Log(floats, a.raw), logf); }
HWY_INLINE Lanes log1p(Lanes a) {
  return within(-0.5F, 1e30F, a, hn::Log1p(floats, a.raw), log1pf);
}
HWY_INLINE Lanes sin(Lanes a) { return within(-1e3F, 1e3F, a, hn::Sin(floats, a.raw), sinf); }
HWY_INLINE Lanes cos(Lanes a) { return within(-1e3F, 1e3F, a, hn::Cos(floats, a.raw), cosf); }

HWY_INLINE Lanes bell(Lanes a) { return decay(-(a * a)); }

// The polynomial is a least-squares fit to erfc(z) exp(z z) / t, within 3e-7 of it for any z > 0.
HWY_INLINE Lanes erfc(Lanes a) {
  const Lanes t = Lanes(1) / (Lanes(1) + Lanes(0.375F) * abs(a));
  // Odd and even terms apart, for two short chains of multiplications in place of a long one.
  const Lanes even =
      polynomial(t * t, 0.211587951F, 0.20246537F, 0.250016421F, 0.405161917F, 0.0590614267F);
  const Lanes odd = polynomial(t * t, 0.211067379F, 0.132113487F, -0.196731493F, -0.274742454F);
  const Lanes tail = t * (even + t * odd) * bell(a);
  return select(a < Lanes(0), Lanes(2) - tail, tail);
}

// Taylor's series near 0, where 1 - erfc would cancel.
HWY_INLINE Lanes erf(Lanes a) {
  const Lanes square = a * a;
  const Lanes series = polynomial(square, 1, -1.F / 3, 1.F / 10, -1.F / 42, 1.F / 216, -1.F / 1320,
                                  1.F / 9360, -1.F / 75600);
  return select(square < Lanes(0.6F), Lanes(1.128379167F) * a * series,
                hn::CopySign((Lanes(1) - erfc(abs(a))).raw, a.raw));
}

HWY_INLINE Lanes pow(Lanes a, Lanes b) {
  HWY_ALIGN float base[float_lanes];
  HWY_ALIGN float exponent[float_lanes];
  HWY_ALIGN float power[float_lanes];
  hn::Store(a.raw, floats, base);
  hn::Store(b.raw, floats, exponent);
  // In float32, exp would magnify the rounding of b log a.
  const hn::ScalableTag<double> wide;
  const hn::Rebind<float, decltype(wide)> narrow;
  for (std::size_t at = 0; at < float_lanes; at += hn::Lanes(wide)) {
    const auto product = hn::Log(wide, hn::PromoteTo(wide, hn::Load(narrow, base + at))) *
                         hn::PromoteTo(wide, hn::Load(narrow, exponent + at));
    const auto bounded = hn::Min(hn::Max(product, hn::Set(wide, -110)), hn::Set(wide, 90));
    hn::Store(hn::DemoteTo(narrow, hn::Exp(wide, bounded)), narrow, power + at);
  }
  const Lanes result = hn::Load(floats, power);
  const LaneMask usual = (a > Lanes(0)) & (a <= Lanes(FLT_MAX)) & (abs(b) <= Lanes(FLT_MAX)) &
                         (result < Lanes(FLT_MAX));
  if (hn::AllTrue(floats, usual.raw)) return result;
  HWY_ALIGN float is_usual[float_lanes];
  hn::Store(truth(usual).raw, floats, is_usual);
  for (int lane = 0; lane < float_lanes; ++lane) {
    if (is_usual[lane] == 0) power[lane] = powf(base[lane], exponent[lane]);
  }
  return hn::Load(floats, power);
}

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
