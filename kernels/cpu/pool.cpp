#include "spool/kernels/pool.h"

#include <cmath>

#include "cpu/conv_stage.h"
#include "cpu/platform.h"
#include "cpu/simd/pool.h"
#include "spool/kernels/convert.h"

namespace spool::cpu {
namespace {

/// Both directions of max pooling. `x` stands for dx too, and `y` for dy.
template <class T>
class MaxPool {
 public:
  MaxPool(const Launch& launch, bool forward)
      : forward_(forward),
        window_(launch.attributes<kernels::Window>()),
        x_(forward ? launch.inputs[0] : launch.outputs[0]),
        y_(forward ? launch.outputs[0] : launch.inputs[0]),
        winners_(forward ? launch.outputs[1] : launch.inputs[1]) {
    const Index channels = x_.sizes[channel_axis];
    const Index lanes = pool_loops().lanes;
    const bool channels_last = channels >= lanes && x_.strides[channel_axis] == 1 &&
                               y_.strides[channel_axis] == 1 && winners_.strides[channel_axis] == 1;
    by_vectors_ = std::is_same_v<T, float> && 2 * channels >= lanes;
    // Otherwise each channel goes alone, as its points are then near each other.
    bundle_ = !by_vectors_ ? 1 : channels_last ? channels : lanes;
    staged_ = by_vectors_ && !channels_last;
    overwrites_ = by_vectors_;
    Index taps = 1;
    for (int axis = 1; axis < channel_axis; ++axis) {
      const kernels::WindowAxis& along = window_.axes[axis - 1];
      taps *= std::min(along.size, x_.sizes[axis]);
      overwrites_ =
          overwrites_ && along.stride == along.size && along.dilation == 1 && along.padding == 0;
    }
    planes_ = x_.sizes[0] * divide_up(channels, bundle_);
    parts_ = parts_for((by_vectors_ ? 0.3 : 2.0) * taps * points_in(y_.sizes) * channels, planes_);
    workspace_.each.add<PoolTap>(taps);
    for (int index = 0; index < operand_count; ++index) {
      BoxLayout& layout = index == X ? x_ : index == Y ? y_ : winners_;
      in_memory_[index] = layout;
      if (!staged_) continue;
      layout.strides = dense_strides(layout.sizes, bundle_);
      buffers_[index] = workspace_.each.add<T>(layout.strides[0]);
    }
  }

  std::size_t workspace_bytes() const { return workspace_.bytes(parts_); }

  void run(const Arguments& arguments) const {
    parallel(parts_, [&](int part) {
      void* scratch = workspace_.of_part(arguments, part);
      const Range range = share(planes_, part, parts_);
      const Index in_sample = planes_ / x_.sizes[0];
      for (Index plane = range.begin; plane < range.end; ++plane) {
        run_plane(arguments, scratch, {plane / in_sample, 0, 0, 0, plane % in_sample * bundle_});
      }
    });
  }

 private:
  enum Role : std::uint8_t { X, Y, Winners, operand_count };

  // A staged bundle of channels is put channels last in buffers. Winners move as floats of their
  // size.
  void run_plane(const Arguments& arguments, void* scratch, const Axes& origin) const {
    void* const bases[] = {forward_ ? arguments.inputs[0] : arguments.outputs[0],
                           forward_ ? arguments.outputs[0] : arguments.inputs[0],
                           forward_ ? arguments.outputs[1] : arguments.inputs[1]};
    const auto address = [&](int role) {
      return buffer_at<void>(bases[role], dot(origin, in_memory_[role].strides) *
                                              (role == Winners ? sizeof(std::int32_t) : sizeof(T)));
    };
    const auto at = [&](int role) {
      return staged_ ? buffer_at<void>(scratch, buffers_[role]) : address(role);
    };
    const auto move = [&](bool inward) {
      for (int role = 0; staged_ && role < operand_count; ++role) {
        if (((role == X) == forward_) != inward) continue;
        Axes sizes = in_memory_[role].sizes;
        sizes[0] = 1;
        sizes[channel_axis] = std::min(bundle_, sizes[channel_axis] - origin[channel_axis]);
        const Axes dense = dense_strides(sizes, bundle_);
        auto* inner = static_cast<T*>(at(role));
        auto* outer = static_cast<T*>(address(role));
        inward ? copy_box(inner, dense, outer, in_memory_[role].strides, sizes)
               : copy_box(outer, in_memory_[role].strides, inner, dense, sizes);
      }
    };
    move(true);
    auto* x = static_cast<T*>(at(X));
    auto* y = static_cast<T*>(at(Y));
    auto* winners = static_cast<std::int32_t*>(at(Winners));
    auto* taps = static_cast<PoolTap*>(scratch);
    forward_ ? pool(x, y, winners, taps) : return_gradients(x, y, winners, taps);
    move(false);
  }

  /// Calls `visit(position in y, windows from there on)` over one plane.
  template <class Visit>
  void for_each_window(PoolTap* taps, Visit visit) const {
    const Axes positions = dense_strides(x_.sizes, 1);
    const kernels::WindowAxis& width = window_.axes[2];
    const Index length = y_.sizes[width_axis];
    const Range whole =
        reads_inside(-width.padding, width.stride, length, x_.sizes[width_axis] - width.span() + 1);
    for_each_line({1, y_.sizes[1], y_.sizes[2]}, [&](const Axes& line) {
      Axes at{0, line[1], line[2], 0, 0};
      while (at[width_axis] < length) {
        const Index count = at[width_axis] == whole.begin ? std::max<Index>(whole.size(), 1) : 1;
        visit(at, PoolWindows{{taps, list_taps(taps, at, positions)},
                              count,
                              width.stride * x_.strides[width_axis],
                              y_.strides[width_axis],
                              winners_.strides[width_axis],
                              static_cast<std::int32_t>(width.stride)});
        at[width_axis] += count;
      }
    });
  }

  std::size_t list_taps(PoolTap* taps, const Axes& at, const Axes& positions) const {
    Axes first{};
    Axes counts{};
    for (int axis = 1; axis < channel_axis; ++axis) {
      const kernels::WindowAxis& along = window_.axes[axis - 1];
      const Index start = at[axis] * along.stride - along.padding;
      const Range inside = reads_inside(start, along.dilation, along.size, x_.sizes[axis]);
      first[axis] = start + inside.begin * along.dilation;
      counts[axis - 1] = inside.size();
    }
    std::size_t count = 0;
    for_each_line(counts, [&](const Axes& tap) {
      Axes point = first;
      for (int axis = 0; axis < 3; ++axis)
        point[axis + 1] += tap[axis] * window_.axes[axis].dilation;
      taps[count++] = {dot(point, x_.strides), static_cast<std::int32_t>(dot(point, positions))};
    });
    return count;
  }

  void pool(const T* x, T* all_y, std::int32_t* all_winners, PoolTap* memory) const {
    for_each_window(memory, [&](const Axes& at, const PoolWindows& windows) {
      T* y = all_y + dot(at, y_.strides);
      auto* winners = all_winners + dot(at, winners_.strides);
      if constexpr (std::is_same_v<T, float>) {
        if (by_vectors_ && !windows.taps.empty()) {
          return pool_loops().take_maxima(y, winners, x, windows, bundle_);
        }
      }
      for (Index index = 0; index < windows.count; ++index) {
        const auto [best, winner] = maximum_of(x + index * windows.x_step, windows.taps);
        std::fill_n(y + index * windows.y_step, bundle_, best);
        std::fill_n(winners + index * windows.winners_step, bundle_,
                    winner < 0 ? winner : winner + index * windows.position_step);
      }
    });
  }

  static std::pair<T, std::int32_t> maximum_of(const T* x, std::span<const PoolTap> taps) {
    T best = -INFINITY;
    std::int32_t winner = taps.empty() ? -1 : taps[0].position;
    for (const PoolTap& tap : taps) {
      const T value = x[tap.offset];
      if (std::isnan(value)) return {value, tap.position};
      winner += (tap.position - winner) * (value > best);  // A branch would be a coin toss.
      best = std::max(best, value);
    }
    return {best, winner};
  }

  void return_gradients(T* dx, const T* all_dy, const std::int32_t* all_winners,
                        PoolTap* memory) const {
    clear(dx);
    for_each_window(memory, [&](const Axes& at, const PoolWindows& windows) {
      const T* dy = all_dy + dot(at, y_.strides);
      const auto* winners = all_winners + dot(at, winners_.strides);
      if constexpr (std::is_same_v<T, float>) {
        if (by_vectors_) {
          return pool_loops().return_gradients(dx, dy, winners, windows, bundle_, overwrites_);
        }
      }
      for (Index index = 0; index < windows.count; ++index) {
        const Index winner = winners[index * windows.winners_step];
        if (winner >= 0) dx[offset_of(winner)] += dy[index * windows.y_step];
      }
    });
  }

  Index offset_of(Index position) const {
    const Index width = x_.sizes[width_axis];
    if (position < width) return position * x_.strides[width_axis];
    const Index line = position / width;
    return dot({0, line / x_.sizes[2], line % x_.sizes[2], position % width}, x_.strides);
  }

  // Windows that abut write each point once, so only what lies past the last of them needs zeros.
  void clear(T* dx) const {
    constexpr T zero = 0;
    for (int axis = 1; axis < (overwrites_ ? channel_axis : 2); ++axis) {
      const Index covered = overwrites_ ? y_.sizes[axis] * window_.axes[axis - 1].size : 0;
      Axes sizes{1, x_.sizes[1], x_.sizes[2], x_.sizes[3], bundle_};
      sizes[axis] -= covered;
      if (sizes[axis] > 0) copy_box(dx + covered * x_.strides[axis], x_.strides, &zero, {}, sizes);
    }
  }

  bool forward_;
  kernels::Window window_;
  BoxLayout x_, y_, winners_;
  BoxLayout in_memory_[operand_count];
  std::size_t buffers_[operand_count] = {};
  bool by_vectors_ = false;
  bool staged_ = false;
  bool overwrites_ = true;
  Index bundle_ = 1;
  Index planes_ = 0;
  int parts_ = 1;
  Workspace workspace_;
};

template <bool forward>
Routine prepare(const Launch& launch) {
  return kernels::with_real_type(
      launch.outputs[0].dtype, [&]<class T>(T) { return routine_of(MaxPool<T>(launch, forward)); });
}

}  // namespace

void install_pool() {
  kernels::max_pool_kernel.implement(DeviceType::Cpu, prepare<true>);
  kernels::max_pool_grad_kernel.implement(DeviceType::Cpu, prepare<false>);
}

}  // namespace spool::cpu
