#include "cpu/conv_methods.h"
#include "cpu/conv_nonfinite.h"
#include "cpu/platform.h"
#include "cpu/simd/product.h"

namespace spool::cpu {
namespace {

using Direction = ConvGeometry::Direction;

bool is_float(const Launch& launch) { return launch.outputs[0].dtype == DType::Float32; }

Index lanes_for(const Launch& launch) {
  return is_float(launch) ? product_loops<float>().lanes : product_loops<double>().lanes;
}

bool is_causal(const ConvGeometry& geometry) {
  const ConvAxis& axis = geometry.axes[width_axis];
  return geometry.forward && axis.least_shift + axis.span <= 1;
}

template <Direction direction>
Routine prepare_conv(const Launch& launch) {
  const ConvGeometry geometry(direction, launch.inputs[0], launch.inputs[1], launch.outputs[0],
                              launch.attributes<kernels::Convolution>(), lanes_for(launch));
  const auto guard = [&](Routine fast) {
    return add_padding_fallback(launch, geometry, std::move(fast));
  };
  if (!is_float(launch)) return direct_conv(launch, geometry);
  if (is_narrow(launch, geometry)) return guard(narrow_conv(launch, geometry));
  if (rowwise_conv_pays(launch, geometry)) return guard(rowwise_conv(launch, geometry));
  // Winograd's tiles would let later inputs change the rounding of a causal output.
  if (is_causal(geometry) || !winograd_pays(geometry)) return direct_conv(launch, geometry);
  return guard(winograd_conv(launch, geometry));
}

Routine choose_weight_grad(const Launch& launch, const ConvGeometry& geometry) {
  if (is_float(launch) && rowwise_weight_grad_pays(geometry)) return rowwise_weight_grad(geometry);
  Routine direct = direct_weight_grad(launch, geometry);
  if (!is_float(launch) || !winograd_pays(geometry)) return direct;
  return winograd_weight_grad(geometry, std::move(direct));
}

Routine prepare_weight_grad(const Launch& launch) {
  const ConvGeometry geometry(Direction::Forward, launch.inputs[0], launch.outputs[0],
                              launch.inputs[1], launch.attributes<kernels::Convolution>(),
                              lanes_for(launch));
  return add_weight_grad_repair(launch, geometry, choose_weight_grad(launch, geometry));
}

}  // namespace

void install_conv() {
  kernels::conv_kernel.implement(DeviceType::Cpu, prepare_conv<Direction::Forward>);
  kernels::conv_input_grad_kernel.implement(DeviceType::Cpu, prepare_conv<Direction::Backward>);
  kernels::conv_weight_grad_kernel.implement(DeviceType::Cpu, prepare_weight_grad);
}

}  // namespace spool::cpu
