#pragma once

#include "cpu/conv_geometry.h"
#include "cpu/product_output.h"

namespace spool::cpu {

template <class T>
ProductOutput<T> conv_output(const Launch& launch, const ConvGeometry& geometry) {
  return {launch,
          {geometry.result, BoxLayout(launch.inputs[kernels::Epilogue::addend]),
           BoxLayout(launch.inputs[kernels::Epilogue::gate])},
          launch.attributes<kernels::Convolution>().epilogue.relu != 0,
          geometry.columns};
}

}  // namespace spool::cpu
