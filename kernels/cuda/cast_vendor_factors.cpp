#include <algorithm>
#include <map>

#include "cuda/product.h"
#include "spool/kernels/map.h"

namespace spool::gpu::inline SPOOL_TARGET {

void cast_vendor_factors(Graph& graph) {
  struct Cast {
    Operand source;
    int slot;
    DType dtype;
  };
  std::multimap<int, Cast> casts;  // By the source's slot, until that is written.
  std::vector<Launch> launches;

  // A factor is cast as the flat range that it fills, so that its transpose shares the cast.
  const auto cast_factor = [&](Operand& factor, const Launch& product) {
    const DType dtype =
        product.products.precision == Precision::BFloat16 ? DType::BFloat16 : DType::Float16;
    Operand source = factor;
    source.shape = {extent_of(factor.shape, factor.strides)};
    source.strides = {1};
    if (factor.dtype != DType::Float32 || source.shape[0] > factor.shape.numel()) return;

    const auto [first, last] = casts.equal_range(factor.slot);
    auto found = std::find_if(first, last, [&](const auto& entry) {
      return entry.second.source == source && entry.second.dtype == dtype;
    });
    if (found == last) {
      const auto slot = static_cast<int>(graph.slots.size());
      found = casts.emplace(factor.slot, Cast{source, slot, dtype});
      graph.slots.push_back({.fresh = true, .bytes = source.shape[0] * size_of(dtype)});
      const Operand target{slot, dtype, source.device, 0, source.shape, source.strides};
      launches.push_back({&kernels::map_kernel, {source}, {target}});
      launches.back().source = product.source;
      launches.back().set_attributes(kernels::MapProgram());
    }
    factor.slot = found->second.slot;
    factor.dtype = dtype;
    factor.offset = 0;
  };

  for (Launch& launch : graph.launches) {
    if (is_large_product(launch) && accepts_narrow_operands(launch)) {
      cast_factor(launch.inputs[0], launch);
      cast_factor(launch.inputs[1], launch);
    }
    for (const Operand& output : launch.outputs) casts.erase(output.slot);
    launches.push_back(std::move(launch));
  }
  graph.launches = std::move(launches);
}

}  // namespace spool::gpu::inline SPOOL_TARGET
