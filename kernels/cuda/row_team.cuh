#pragma once

// For kernels that hold each row of a matrix in the registers of a team of threads. A team is an
// aligned part of a warp, or the whole block.

#include <algorithm>

#include "cuda/quad.cuh"
#include "cuda/teamwork.cuh"
#include "cuda/walk.h"

namespace spool::gpu::inline SPOOL_TARGET {

inline constexpr int max_row_threads = 1024;
inline constexpr int long_row_quads = 4;  ///< For each thread. A thread of a short row has one.
inline constexpr std::int64_t max_register_row_length =
    max_row_threads * long_row_quads * quad_lanes;

struct RowLayout {
  RowLayout() = default;
  RowLayout(const QuadAxis& row_axis, std::int64_t rows)
      : axis(row_axis), row_count(static_cast<int>(rows)) {
    const std::int64_t threads = divide_up(axis.get_quad_count(), get_quads_per_thread());
    const std::int64_t warps = std::min<std::int64_t>(divide_up(threads, warp_size), warp_size);
    teams = FastDivmod(warps > 1 ? warps * warp_size : power_of_two_for(threads, warp_size));
  }

  constexpr int get_team_size() const { return teams.get_divisor(); }
  int get_quads_per_thread() const {
    return axis.get_quad_count() > warp_size ? long_row_quads : 1;
  }

  /// A block has up to `max_threads`, unless a team needs more.
  Grid get_grid(int max_threads = 128) const {
    const std::int64_t all_threads = std::int64_t{row_count} * get_team_size();
    const std::int64_t threads =
        get_team_size() > warp_size
            ? get_team_size()
            : std::min<std::int64_t>(divide_up(all_threads, warp_size) * warp_size, max_threads);
    return {divide_up(all_threads, threads), threads, scratch_count * warp_size * sizeof(SumPair)};
  }

  /// The reductions that a kernel may make without a barrier of its own.
  static constexpr int scratch_count = 4;

  QuadAxis axis;
  FastDivmod teams;
  int row_count;
};

class RowTeam {
 public:
  __device__ explicit RowTeam(const RowLayout& layout) : layout_(layout) {
    row_ = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
    member_ = layout.teams.divmod(row_);
    is_inside_ = row_ < layout.row_count;
    if (!is_inside_) row_ = 0;
  }

  /// A team past the last row takes part in reductions with no lanes.
  __device__ bool is_inside() const { return is_inside_; }
  __device__ bool is_leader() const { return is_inside_ && member_ == 0; }
  __device__ int get_row() const { return row_; }

  /// The index in the row of the first lane of this thread's quad `item`.
  __device__ int get_column(int item) const { return get_quad(item) * layout_.axis.quad_step; }
  __device__ int get_lane_count(int item) const {
    const int quad = get_quad(item);
    return is_inside_ && quad < layout_.axis.get_quad_count() ? layout_.axis.get_lane_count(quad)
                                                              : 0;
  }

  /// Each reduction of a kernel takes another `scratch_index`.
  template <class T, class Combine>
  __device__ T reduce(T value, T identity, int scratch_index, Combine combine) const {
    if (layout_.get_team_size() <= warp_size) {
      return reduce_in_warp(value, layout_.get_team_size(), combine);
    }
    return reduce_block(value, identity, get_scratch<T>(scratch_index), combine);
  }

  template <class T>
  __device__ static Shared<T> get_scratch(int index) {
    return cast<T>(shared_memory<SumPair>() + index * warp_size);
  }

 private:
  __device__ int get_quad(int item) const { return member_ + item * layout_.get_team_size(); }

  const RowLayout& layout_;
  int row_, member_;
  bool is_inside_;
};

}  // namespace spool::gpu::inline SPOOL_TARGET
