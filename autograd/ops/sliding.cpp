#include "sliding.h"

#include <algorithm>
#include <limits>

namespace spool {
namespace {

std::int64_t divide_up(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }

Padding resolve(Padding padding, const kernels::WindowAxis& axis, std::int64_t length) {
  if (padding.kind == Padding::causal) return {axis.span() - 1, 0};
  if (padding.kind == Padding::same) {
    const std::int64_t reach = (divide_up(length, axis.stride) - 1) * axis.stride + axis.span();
    const std::int64_t total = std::max<std::int64_t>(reach - length, 0);
    return {total / 2, total - total / 2};
  }
  check_window_option("padding", padding.left, 0);
  check_window_option("padding", padding.right, 0);
  return padding;
}

}  // namespace

Padding::Padding(const char* name, Where where) {
  const OpScope scope("Padding", where);
  const std::string_view text = name != nullptr ? name : "";
  if (text == "same") {
    kind = Kind::Same;
  } else if (text == "causal") {
    kind = Kind::Causal;
  } else if (text != "valid") {
    throw ValueError(fmt::format("there is no padding called '{}'.", text),
                     {{"fix", R"(give a count, {left, right}, "same", "causal" or "valid")"}});
  }
}

Shape PerAxis::for_axes(int axes, const char* option) const {
  if (values.rank() == 1) return Shape::filled(axes, values[0]);
  if (values.rank() == axes) return values;
  throw ValueError(
      fmt::format("{} needs its {} as one number, or one for each of {} axes, but got {}.",
                  op_name(), option, axes, to_string(values)));
}

void check_spatial_rank(const Tensor& x, int spatial_axes, std::int64_t channels) {
  const int rank = spatial_axes + 2;
  if (x.dim() == rank) return;
  Notes notes;
  const bool one_short = x.dim() == rank - 1;
  if (one_short && channels == 1) {
    notes = {{"cause", "the channel axis seems to be missing"},
             {"fix", "add it with unsqueeze(1)"}};
  } else if (one_short && (channels < 0 || x.shape()[0] == channels)) {
    notes = {{"cause", "the batch axis seems to be missing"},
             {"fix", "make a batch of one with unsqueeze(0)"}};
  } else if (one_short && x.shape().back() == channels) {
    notes = {{"cause", "the batch axis seems to be missing, and the channels to be last"},
             {"fix", "add the batch with unsqueeze(0), then move the channels to axis 1"}};
  } else {
    notes = {{"fix", "bring the input to that layout with reshape()"}};
  }
  constexpr const char* layouts[] = {"length", "height, width", "depth, height, width"};
  throw ShapeError(fmt::format("{} takes rank {} only, as [batch, channels, {}], but got {}.",
                               op_name(), rank, layouts[spatial_axes - 1], to_string(x.shape())),
                   std::move(notes));
}

void check_window_option(const char* option, std::int64_t value, std::int64_t least) {
  check_at_least(option, value, least);
  check_range(option, value, least, std::numeric_limits<std::int32_t>::max());
}

void Sliding::add_axis(std::int64_t size, std::int64_t stride, std::int64_t dilation,
                       Padding padding, bool ceil_mode) {
  check_window_option("a kernel size", size, 1);
  check_window_option("a stride", stride, 1);
  check_window_option("a dilation", dilation, 1);
  const int position = output_.rank();
  const std::int64_t length = input_[position];
  kernels::WindowAxis& axis = window_.axes[kernels::max_spatial_axes - (input_.rank() - position)];
  axis = {size, stride, dilation};
  const Padding zeros = resolve(padding, axis, length);
  axis.padding = zeros.left;

  const std::int64_t slack =
      zeros.left + length + zeros.right - axis.span() + (ceil_mode ? stride - 1 : 0);
  if (slack < 0 || length == 0) {
    const std::int64_t least = std::max<std::int64_t>(length - slack, 1);
    throw ShapeError(
        fmt::format("{} got length {} on axis {}, but the least length that works is {}.",
                    op_name(), length, position, least),
        {{"input", to_string(input_)},
         {"window", fmt::format("kernel {}, dilation {}, stride {}, padding {} + {}", size,
                                dilation, stride, zeros.left, zeros.right)},
         {"fix",
          "use a longer input, more padding, a smaller kernel, or less stride and pooling "
          "in the layers before"}});
  }
  std::int64_t count = slack / stride + 1;
  // The extra window must start inside the input.
  if (ceil_mode && (count - 1) * stride >= zeros.left + length) --count;
  output_.push_back(count);
}

}  // namespace spool
