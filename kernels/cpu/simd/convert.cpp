#include "cpu/simd/convert.h"

#include <tuple>

#include "spool/kernels/convert.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/convert.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {

// The compiler vectorises this loop for each target.
template <class To, class From>
void convert_loop(To* HWY_RESTRICT out, const From* HWY_RESTRICT in, Index count) {
  for (Index at = 0; at < count; ++at) out[at] = kernels::convert<To>(in[at]);
}

template <class... Other>
auto both_ways() {
  return std::tuple(&convert_loop<bool, float>, &convert_loop<Other, float>...,
                    &convert_loop<float, Other>...);
}

auto all_conversions() {
  return both_ways<double, Index, std::int32_t, std::uint8_t, kernels::Half, kernels::BFloat16>();
}

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::cpu {

HWY_EXPORT(all_conversions);

template <class To, class From>
void convert_floats(To* out, const From* in, Index count) {
  static const auto best =
      std::get<decltype(&convert_floats<To, From>)>(HWY_DYNAMIC_DISPATCH(all_conversions)());
  best(out, in, count);
}

template void convert_floats(bool*, const float*, Index);
template void convert_floats(double*, const float*, Index);
template void convert_floats(float*, const double*, Index);
template void convert_floats(Index*, const float*, Index);
template void convert_floats(float*, const Index*, Index);
template void convert_floats(std::int32_t*, const float*, Index);
template void convert_floats(float*, const std::int32_t*, Index);
template void convert_floats(std::uint8_t*, const float*, Index);
template void convert_floats(float*, const std::uint8_t*, Index);
template void convert_floats(kernels::Half*, const float*, Index);
template void convert_floats(float*, const kernels::Half*, Index);
template void convert_floats(kernels::BFloat16*, const float*, Index);
template void convert_floats(float*, const kernels::BFloat16*, Index);

}  // namespace spool::cpu
#endif
