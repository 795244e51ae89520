#include "cuda/vendor.h"

#include <algorithm>

#include "spool/array.h"
#include "spool/kernels/conv.h"

namespace spool::gpu::inline SPOOL_TARGET::vendor {
namespace {

constexpr std::int64_t most_in_batch = 65535;  // A batch goes along the z of a grid.

/// The last two axes of `operand`, exchanged if `flipped`.
std::optional<Matrix> matrix_of(const Operand& operand, Source source, bool flipped) {
  // Some releases choose kernels that fail on 2^31 elements.
  if (extent_of(operand.shape, operand.strides) > INT32_MAX) return std::nullopt;
  const int first = operand.shape.rank() - 2;
  const std::int64_t batch_stride = first > 0 && operand.shape[0] > 1 ? operand.strides[0] : 0;
  for (const bool transposed : {false, true}) {
    const int down = flipped != transposed ? first + 1 : first;
    const int across = 2 * first + 1 - down;
    const std::int64_t rows = operand.shape[down];
    const std::int64_t columns = operand.shape[across];
    const std::int64_t leading = columns > 1 ? operand.strides[across] : rows;
    if ((rows == 1 || operand.strides[down] == 1) && leading >= rows) {
      return Matrix{source, rows, columns, leading, batch_stride, transposed, operand.dtype};
    }
  }
  return std::nullopt;
}

/// cuDNN takes 1-D as 2-D, and only dense layouts have kernels for certain.
std::optional<Layout> layout_of(const Operand& operand, Source source) {
  const Shape dense = contiguous_strides(operand.shape);
  for (int axis = 0; axis < dense.rank(); ++axis) {
    if (operand.shape[axis] > 1 && operand.strides[axis] != dense[axis]) return std::nullopt;
  }
  if (operand.shape.numel() > INT32_MAX) return std::nullopt;
  Shape sizes = operand.shape;
  if (sizes.rank() == 3) sizes.insert(2, 1);
  return Layout{source, sizes, contiguous_strides(sizes)};
}

}  // namespace

// The result cannot be transposed, so a row-major C = A B is computed as C' = B' A'.
std::optional<Gemm> describe_gemm(const Launch& launch) {
  const Operand& result = launch.outputs[0];
  const std::int64_t batch = result.shape.rank() > 2 ? result.shape[0] : 1;
  // The factors have one type, and the result has theirs or float32.
  const DType dtype = launch.inputs[0].dtype;
  if (dtype == DType::Float64 || launch.inputs[1].dtype != dtype || batch > most_in_batch ||
      (result.dtype != dtype && result.dtype != DType::Float32)) {
    return std::nullopt;
  }
  for (const bool flipped : {true, false}) {
    const auto first = matrix_of(launch.inputs[0], Source::FirstInput, flipped);
    const auto second = matrix_of(launch.inputs[1], Source::SecondInput, flipped);
    const auto d = matrix_of(result, Source::Output, flipped);
    if (!first || !second || !d || d->transposed) continue;
    // The promised alignment has to hold for each matrix of a batch.
    const std::int64_t batch_strides = first->batch_stride | second->batch_stride | d->batch_stride;
    if (batch_strides * size_of(dtype) % alignment != 0) break;
    return Gemm{flipped ? *second : *first, flipped ? *first : *second, *d, batch,
                launch.products.precision};
  }
  return std::nullopt;
}

std::optional<Correlation> describe_correlation(const Launch& launch, Pass pass) {
  const Precision precision = launch.products.precision;
  // cuDNN cannot be asked to round float32 tensors to 16 bits.
  const DType dtype = launch.outputs[0].dtype;
  if (size_of(dtype) != (precision > Precision::Tf32 ? 2 : 4) || launch.inputs[0].dtype != dtype ||
      launch.inputs[1].dtype != dtype) {
    return std::nullopt;
  }
  const auto first = layout_of(launch.inputs[0], Source::FirstInput);
  const auto second = layout_of(launch.inputs[1], Source::SecondInput);
  const auto result = layout_of(launch.outputs[0], Source::Output);
  if (!first || !second || !result) return std::nullopt;

  Correlation call{.pass = pass,
                   .x = pass == Pass::InputGrad ? *result : *first,
                   .w = pass == Pass::WeightGrad ? *result : *second,
                   .y = pass == Pass::Forward     ? *result
                        : pass == Pass::InputGrad ? *first
                                                  : *second,
                   .dtype = dtype,
                   .precision = precision};
  const kernels::Window window = launch.attributes<kernels::Convolution>().window;
  const int rank = call.x.sizes.rank();
  for (int axis = 2; axis < rank; ++axis) {
    const kernels::WindowAxis& along = window.axes[axis + kernels::max_spatial_axes - rank];
    if (std::max({along.stride, along.dilation, along.padding}) > INT32_MAX) return std::nullopt;
    // cuDNN checks the output's length against the padding. Equal ends have the most kernels.
    const std::int64_t least =
        (call.y.sizes[axis] - 1) * along.stride + along.span() - call.x.sizes[axis] - along.padding;
    const auto fits = [&](std::int64_t after) {
      return after >= least && after < least + along.stride;
    };
    const std::int64_t after =
        fits(along.padding) ? along.padding : std::max<std::int64_t>(least, 0);
    if (!fits(after)) return std::nullopt;
    call.strides.push_back(along.stride);
    call.dilations.push_back(along.dilation);
    call.padding_before.push_back(along.padding);
    call.padding_after.push_back(after);
  }
  return call;
}

}  // namespace spool::gpu::inline SPOOL_TARGET::vendor
