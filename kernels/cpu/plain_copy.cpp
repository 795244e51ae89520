#include "cpu/plain_copy.h"

#include "cpu/map_tiling.h"
#include "spool/kernels/convert.h"

namespace spool::cpu {
namespace {

using kernels::MapProgram;

template <class T>
Routine copy_through(const Launch& launch) {
  const MapTiling tiling(kernels::map_layout(launch), 8192);
  const int parts = parts_for(0.4 * tiling.layout().sizes.numel(), tiling.stacks());
  const DType to = launch.outputs[0].dtype;
  const bool fills = launch.inputs.empty();
  const DType from = fills ? dtype_of<T>() : launch.inputs[0].dtype;
  return {[=](const Arguments& arguments) {
    const T number = fills ? scalar_as<T>(arguments.scalars[0]) : 0;
    const kernels::MapLayout& layout = tiling.layout();
    parallel(parts, [&](int part) {
      const Range tiles = share(tiling.stacks(), part, parts);
      MapTiling::Cursor tile(tiling, tiles.begin, 0);
      for (Index left = tiles.size(); left > 0; --left, tile.advance()) {
        const TileView target = tile.view(arguments.outputs[0], to, layout.output_strides[0]);
        if (fills) {
          store_plane<T>(target, {&number, 0, 0});
          continue;
        }
        const TileView source = tile.view(arguments.inputs[0], from, layout.input_strides[0]);
        if (to == dtype_of<T>()) {
          load_plane(target.as<T>(), source);
        } else {
          store_plane(target, source.as<const T>());
        }
      }
    });
  }};
}

}  // namespace

bool is_plain_copy(const Launch& launch) {
  const auto program = launch.attributes<MapProgram>();
  if (program.step_count != 0 || launch.outputs.size() != 1 ||
      launch.inputs.size() + launch.scalars.size() != 1) {
    return false;
  }
  const Operand& output = launch.outputs[0];
  const bool converts_once = launch.inputs.empty() || launch.inputs[0].dtype == program.compute ||
                             output.dtype == program.compute;
  return converts_once && kernels::map_layout(launch).summed_outputs == 0;
}

Routine plain_copy(const Launch& launch) {
  return kernels::with_compute_type(launch.attributes<MapProgram>().compute,
                                    [&]<class T>(T) { return copy_through<T>(launch); });
}

}  // namespace spool::cpu
