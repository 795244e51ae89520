#include "cpu/conv_nonfinite.h"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "cpu/conv_host_bytes.h"
#include "cpu/conv_methods.h"
#include "cpu/conv_stage.h"
#include "cpu/odometer.h"
#include "cpu/simd/formulas.h"
#include "spool/kernels/convert.h"

namespace spool::cpu {
namespace {

/// Also true if a sum of finite elements overflows.
template <class T>
bool may_have_nonfinite(const T* data, const Operand& operand) {
  const Index count = operand.shape.numel();
  if (operand.strides != contiguous_strides(operand.shape)) {
    const std::array strides{operand.strides};
    Odometer<1> element(operand.shape, strides, 0);
    for (Index index = 0; index < count; ++index, element.advance()) {
      if (!std::isfinite(data[element[0]])) return true;
    }
    return false;
  }
  std::atomic<bool> found = false;
  const int parts = parts_for(0.05 * count, count);
  parallel(parts, [&](int part) {
    const Range own = share(count, part, parts);
    T sum = 0;
    loops<T>().row_sums(&sum, data + own.begin, 1, own.size());
    if (!std::isfinite(sum)) found = true;
  });
  return found;
}

bool has_padding(const ConvGeometry& geometry) {
  for (int index = 1; index < channel_axis; ++index) {
    const ConvAxis& axis = geometry.axes[index];
    const Index end = (axis.steps - 1) * axis.stride + axis.least_shift + axis.span;
    if (axis.least_shift < 0 || end > geometry.source.sizes[index]) return true;
  }
  return false;
}

/// The first sample in which one channel of `dy` is not finite, or -1.
template <class T>
Index find_nonfinite_sample(const T* dy, const BoxLayout& layout) {
  Index sample = -1;
  for_each_line(layout.sizes, [&](Axes point) {
    for (; sample < 0 && point[width_axis] < layout.sizes[width_axis]; ++point[width_axis]) {
      if (!std::isfinite(dy[dot(point, layout.strides)])) sample = point[0];
    }
  });
  return sample;
}

/// One tap's sum over one channel of `x` and of `dy`. It starts at `first_sample`, because it can
/// stop at a NaN.
template <class T>
T sum_without_padding(const ConvGeometry& geometry, const ConvGeometry::Tap& tap, const T* x,
                      const T* dy, Index first_sample) {
  Axes counts{1};
  Axes x_steps{};
  for (int index = 1; index < channel_axis; ++index) {
    const ConvAxis& axis = geometry.axes[index];
    const Index shift = axis.taps[tap.index[index]].shift;
    const Range inside = reads_inside(shift, axis.stride, axis.steps, geometry.source.sizes[index]);
    if (inside.size() <= 0) return 0;
    counts[index] = inside.size();
    x_steps[index] = axis.stride * geometry.source.strides[index];
    x += shift * geometry.source.strides[index] + inside.begin * x_steps[index];
    dy += inside.begin * geometry.result.strides[index];
  }
  const Index sample_count = geometry.result.sizes[0];
  double sum = 0;
  for (Index done = 0; done < sample_count && !std::isnan(sum); ++done) {
    const Index sample = (first_sample + done) % sample_count;
    for_each_line(counts, [&](const Axes& line) {
      const T* a = x + sample * geometry.source.strides[0] + dot(line, x_steps);
      const T* b = dy + sample * geometry.result.strides[0] + dot(line, geometry.result.strides);
      for (Index step = 0; step < counts[width_axis] && !std::isnan(sum); ++step) {
        sum += static_cast<double>(a[step * x_steps[width_axis]]) *
               b[step * geometry.result.strides[width_axis]];
      }
    });
  }
  return static_cast<T>(sum);
}

template <class T>
void repair_weight_grad(const ConvGeometry& geometry, const Arguments& arguments) {
  for (Index group = 0; group < geometry.groups; ++group) {
    for (Index column = 0; column < geometry.columns; ++column) {
      const T* dy = arguments.input<T>(1) + geometry.result_offset(group) +
                    column * geometry.result.strides[channel_axis];
      const Index first_sample = find_nonfinite_sample(dy, geometry.result);
      for (Index channel = 0; first_sample >= 0 && channel < geometry.depth; ++channel) {
        const T* x =
            arguments.input<T>(0) + geometry.source_offset(group) +
            (geometry.depthwise ? column : channel) * geometry.source.strides[channel_axis];
        T* filter = arguments.output<T>(0) + group * geometry.weight_group +
                    column * geometry.weight_column + channel * geometry.weight_depth;
        for (const ConvGeometry::Tap& tap : geometry.taps) {
          if (!std::isnan(filter[tap.weight])) continue;
          filter[tap.weight] = sum_without_padding(geometry, tap, x, dy, first_sample);
        }
      }
    }
  }
}

}  // namespace

struct PaddingCheck::State {
  Operand weight;
  Stamp stamp;
  const void* address = nullptr;
  bool must_skip = false;
};

PaddingCheck::PaddingCheck(const Launch& launch, const ConvGeometry& geometry) {
  if (has_padding(geometry)) state_ = std::make_shared<State>(State{launch.inputs[1]});
}

bool PaddingCheck::must_skip_padding(const Arguments& arguments) const {
  if (state_ == nullptr) return false;
  State& state = *state_;
  if (arguments.stamp == Stamp() || arguments.stamp != state.stamp ||
      arguments.inputs[1] != state.address) {
    state.must_skip = kernels::with_real_type(state.weight.dtype, [&]<class T>(T) {
      return may_have_nonfinite(arguments.input<T>(1), state.weight);
    });
    state.stamp = arguments.stamp;
    state.address = arguments.inputs[1];
  }
  return state.must_skip;
}

Routine add_padding_fallback(const Launch& launch, const ConvGeometry& geometry, Routine fast) {
  if (!has_padding(geometry)) return fast;
  Routine direct = direct_conv(launch, geometry);
  const std::size_t workspace_bytes = std::max(fast.workspace_bytes, direct.workspace_bytes);
  auto run = [check = PaddingCheck(launch, geometry), fast = std::move(fast.run),
              direct = std::move(direct.run)](const Arguments& arguments) {
    (check.must_skip_padding(arguments) ? direct : fast)(arguments);
  };
  return {.run = std::move(run),
          .workspace_bytes = workspace_bytes,
          .cached_input = 1,
          .host_bytes = fast.host_bytes + direct.host_bytes};
}

Routine add_weight_grad_repair(const Launch& launch, const ConvGeometry& geometry,
                               Routine weight_grad) {
  if (!has_padding(geometry)) return weight_grad;
  weight_grad.run = [geometry, result = launch.outputs[0],
                     run = std::move(weight_grad.run)](const Arguments& arguments) {
    run(arguments);
    kernels::with_real_type(result.dtype, [&]<class T>(T) {
      if (may_have_nonfinite(arguments.output<T>(0), result)) {
        repair_weight_grad<T>(geometry, arguments);
      }
    });
  };
  return add_table_bytes(std::move(weight_grad), geometry);
}

}  // namespace spool::cpu
