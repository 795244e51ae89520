// Kernels that produce indices: nonzero and arange.

#include "spool/kernels/positions.h"

#include "cuda/platform.h"
#include "cuda/walk.h"
#include "cuda/warp_collectives.cuh"

namespace spool::gpu::inline SPOOL_TARGET {
namespace {

constexpr int block_threads = 256;
constexpr int flags_per_lane = kernels::nonzero_tile_length / warp_size;
static_assert(flags_per_lane <= 32, "a lane's flags are the bits of a word");

/// A warp takes one tile. Bit i of the result is the tile's flag i * warp_size + lane.
__device__ __forceinline__ unsigned load_flags(Global<const std::uint8_t> mask,
                                               std::int64_t flag_count, std::int64_t tile) {
  const std::int64_t first = tile * kernels::nonzero_tile_length + get_lane_index();
  const auto remaining = static_cast<int>(std::min<std::int64_t>(flag_count - first, INT32_MAX));
  unsigned flags = 0;
#pragma unroll
  for (int i = 0; i < flags_per_lane; ++i) {
    const std::uint8_t flag = i * warp_size < remaining ? mask[first + i * warp_size] : 0;
    flags |= flag != 0 ? 1U << i : 0U;
  }
  return flags;
}

__global__ void count_nonzero(Global<const std::uint8_t> mask, std::int64_t flag_count,
                              Global<std::int64_t> counts) {
  const std::int64_t tile = first_item() / warp_size;
  wait_for_predecessors();
  if (tile * kernels::nonzero_tile_length >= flag_count) return;
  const int count = sum_lanes(count_set_bits(load_flags(mask, flag_count, tile)));
  if (get_lane_index() == 0) counts[tile] = count;
}

struct MaskShape {
  Divisor sizes[Shape::max_rank];
  std::int64_t flag_count;
  int rank;
  int padding = 0;  // Graph replay compares parameters as bytes.
};

__global__ void write_nonzero(SPOOL_CONSTANT(MaskShape) shape, Global<const std::uint8_t> mask,
                              Global<const std::int64_t> scanned_counts,
                              Global<std::int64_t> positions) {
  const std::int64_t tile = first_item() / warp_size;
  wait_for_predecessors();
  if (tile * kernels::nonzero_tile_length >= shape.flag_count) return;
  const unsigned flags = load_flags(mask, shape.flag_count, tile);
  positions += (tile > 0 ? scanned_counts[tile - 1] : 0) * shape.rank;

  // Compacts first, so that all lanes share the divisions and the stores coalesce.
  const Shared<int> offsets =
      shared_memory<int>() + get_warp_index() * kernels::nonzero_tile_length;
  int count = 0;
#pragma unroll
  for (int i = 0; i < flags_per_lane; ++i) {
    const bool is_set = (flags >> i & 1U) != 0;
    const unsigned votes = ballot(is_set);
    const int rank = count + count_set_bits(votes & get_lower_lanes());
    if (is_set) offsets[rank] = i * warp_size + get_lane_index();
    count += count_set_bits(votes);
  }
  __syncwarp();
  for (int row = get_lane_index(); row < count; row += warp_size) {
    std::int64_t index = tile * kernels::nonzero_tile_length + offsets[row];
#pragma unroll 1
    for (int axis = shape.rank - 1; axis > 0; --axis) {
      positions[row * shape.rank + axis] = shape.sizes[axis].take_digit(index);
    }
    positions[row * shape.rank] = index;
  }
}

constexpr int values_per_thread = 4;

__global__ void write_range(Global<std::uint64_t> output, std::int64_t count, std::uint64_t start,
                            std::uint64_t step) {
  wait_for_predecessors();
  for (std::int64_t i = first_item(); i < count; i += item_step()) output[i] = start + i * step;
}

Grid make_tile_grid(std::int64_t flag_count) {
  return {divide_up(flag_count, block_threads * flags_per_lane), block_threads};
}

Routine prepare_count_nonzero(const Launch& call) {
  return {[flag_count = call.inputs[0].shape.numel()](const Arguments& arguments) {
    launch_programmatic(arguments, count_nonzero, make_tile_grid(flag_count),
                        input<std::uint8_t>(arguments, 0), flag_count,
                        output<std::int64_t>(arguments, 0));
  }};
}

Routine prepare_nonzero(const Launch& call) {
  const Shape& sizes = call.inputs[0].shape;
  MaskShape shape{.flag_count = sizes.numel(), .rank = sizes.rank()};
  for (int axis = 0; axis < sizes.rank(); ++axis) shape.sizes[axis] = Divisor(sizes[axis]);
  Grid grid = make_tile_grid(shape.flag_count);
  grid.shared_bytes = sizeof(int) * block_threads * flags_per_lane;
  return {[=](const Arguments& arguments) {
    launch_programmatic(arguments, write_nonzero, grid, shape, input<std::uint8_t>(arguments, 0),
                        input<std::int64_t>(arguments, 1), output<std::int64_t>(arguments, 0));
  }};
}

Routine prepare_arange(const Launch& call) {
  return {[count = call.outputs[0].shape.numel()](const Arguments& arguments) {
    launch_programmatic(arguments, write_range, grid_for(divide_up(count, values_per_thread)),
                        output<std::uint64_t>(arguments, 0), count,
                        arguments.scalars[0].to<std::int64_t>(),
                        arguments.scalars[1].to<std::int64_t>());
  }};
}

}  // namespace

void install_positions() {
  kernels::count_nonzero_kernel.implement(device_type, prepare_count_nonzero);
  kernels::nonzero_kernel.implement(device_type, prepare_nonzero);
  kernels::arange_kernel.implement(device_type, prepare_arange);
}

}  // namespace spool::gpu::inline SPOOL_TARGET
