// What cuBLASLt and cuDNN are documented to do with a description, and to refuse, in float32.

#include "cuda/vendor.h"

#include "spool/error.h"
#include "spool/gpu.h"
#include "spool/kernels/convert.h"

namespace spool::gpu::inline SPOOL_TARGET::vendor {
namespace {

void require(bool holds, const std::string& rule) {
  if (!holds) throw DeviceError("a vendor library would refuse this call: " + rule + ".");
}

/// An operand of any floating type, as float32.
struct Values {
  Values(Source source, const Arguments& arguments) {
    require(reinterpret_cast<std::uintptr_t>(address_of(source, arguments)) % alignment == 0,
            "an operand is less aligned than was promised");
    const auto index = static_cast<std::size_t>(source);
    const Launch& launch = *arguments.launch;
    dtype = (source == Source::Output ? launch.outputs[0] : launch.inputs[index]).dtype;
    if (source == Source::Output) target = output<std::byte>(arguments, 0);
    data = source == Source::Output ? target : input<std::byte>(arguments, index);
  }

  float operator[](std::int64_t offset) const {
    return kernels::with_element_type(
        dtype, [&]<class T>(T) { return kernels::convert<float>(cast<const T>(data)[offset]); });
  }
  void store(std::int64_t offset, float value) const {
    kernels::with_element_type(
        dtype, [&]<class T>(T) { cast<T>(target)[offset] = kernels::convert<T>(value); });
  }

  DType dtype;
  Global<const std::byte> data;
  Global<std::byte> target;
};

std::int64_t height(const Matrix& matrix) {
  return matrix.transposed ? matrix.columns : matrix.rows;
}
std::int64_t width(const Matrix& matrix) {
  return matrix.transposed ? matrix.rows : matrix.columns;
}

std::int64_t offset_in(const Matrix& matrix, std::int64_t batch, std::int64_t row,
                       std::int64_t column) {
  if (matrix.transposed) std::swap(row, column);
  return batch * matrix.batch_stride + column * matrix.leading + row;
}

__global__ void multiply(const Gemm& gemm, Values a, Values b, Values d) {
  for (std::int64_t batch = 0; batch < gemm.batch; ++batch) {
    for (std::int64_t row = 0; row < gemm.d.rows; ++row) {
      for (std::int64_t column = 0; column < gemm.d.columns; ++column) {
        float sum = 0;
        for (std::int64_t k = 0; k < width(gemm.a); ++k) {
          sum += a[offset_in(gemm.a, batch, row, k)] * b[offset_in(gemm.b, batch, k, column)];
        }
        d.store(offset_in(gemm.d, batch, row, column), sum);
      }
    }
  }
}

/// Steps a row-major index. False once it is back at the start.
bool advance(Shape& index, const Shape& sizes, int first_axis = 0) {
  for (int axis = sizes.rank() - 1; axis >= first_axis; --axis) {
    if (++index[axis] < sizes[axis]) return true;
    index[axis] = 0;
  }
  return false;
}

std::int64_t offset_in(const Layout& layout, const Shape& index) {
  std::int64_t offset = 0;
  for (int axis = 0; axis < index.rank(); ++axis) offset += index[axis] * layout.strides[axis];
  return offset;
}

// Each pass sums the same terms, over the two tensors that it does not write.
__global__ void correlate(const Correlation& call, Values x, Values w, Values y, Values target) {
  const Layout& written = call.pass == Pass::Forward     ? call.y
                          : call.pass == Pass::InputGrad ? call.x
                                                         : call.w;
  const int rank = written.sizes.rank();
  Shape at = Shape::filled(rank, 0);
  std::vector<float> result(written.sizes.numel());

  const std::int64_t per_group = call.y.sizes[1] / (call.x.sizes[1] / call.w.sizes[1]);
  do {
    Shape tap = Shape::filled(rank, 0);
    tap[0] = at[1];
    do {
      Shape source = {at[0], at[1] / per_group * call.w.sizes[1] + tap[1]};
      bool inside = true;
      for (int axis = 2; axis < rank; ++axis) {
        source.push_back(at[axis] * call.strides[axis - 2] + tap[axis] * call.dilations[axis - 2] -
                         call.padding_before[axis - 2]);
        inside = inside && source[axis] >= 0 && source[axis] < call.x.sizes[axis];
      }
      if (!inside) continue;
      const std::int64_t in_x = offset_in(call.x, source);
      const std::int64_t in_w = offset_in(call.w, tap);
      const std::int64_t in_y = offset_in(call.y, at);
      if (call.pass == Pass::Forward) result[in_y] += x[in_x] * w[in_w];
      if (call.pass == Pass::InputGrad) result[in_x] += y[in_y] * w[in_w];
      if (call.pass == Pass::WeightGrad) result[in_w] += y[in_y] * x[in_x];
    } while (advance(tap, call.w.sizes, 1));
  } while (advance(at, call.y.sizes));
  for (std::int64_t offset = 0; offset < std::ssize(result); ++offset) {
    target.store(offset, result[offset]);
  }
}

}  // namespace

std::optional<Routine> prepare(const Gemm& gemm, int /*device*/) {
  for (const Matrix& matrix : {gemm.a, gemm.b, gemm.d}) {
    require(matrix.leading >= matrix.rows, "a leading dimension is less than the rows");
  }
  require(!gemm.d.transposed && height(gemm.a) == gemm.d.rows && width(gemm.b) == gemm.d.columns &&
              width(gemm.a) == height(gemm.b),
          "the matrices do not conform");
  require(gemm.a.dtype == gemm.b.dtype &&
              (gemm.d.dtype == gemm.a.dtype || gemm.d.dtype == DType::Float32),
          "it has no kernel for these types");
  return Routine{[gemm](const Arguments& arguments) {
    launch(arguments, multiply, {}, gemm, Values(gemm.a.source, arguments),
           Values(gemm.b.source, arguments), Values(Source::Output, arguments));
  }};
}

std::optional<Routine> prepare(const Correlation& call, int /*device*/) {
  const int rank = call.x.sizes.rank();
  require(rank >= 4 && call.strides.rank() == rank - 2, "it needs two or three spatial axes");
  require(call.y.sizes[0] == call.x.sizes[0] && call.y.sizes[1] == call.w.sizes[0] &&
              call.x.sizes[1] % call.w.sizes[1] == 0,
          "the samples or channels do not match");
  for (int axis = 0; axis < rank - 2; ++axis) {
    const std::int64_t padded =
        call.x.sizes[axis + 2] + call.padding_before[axis] + call.padding_after[axis];
    const std::int64_t span = (call.w.sizes[axis + 2] - 1) * call.dilations[axis] + 1;
    require(call.padding_after[axis] >= 0 && padded >= span &&
                call.y.sizes[axis + 2] == 1 + (padded - span) / call.strides[axis],
            "the output's length does not follow from the padding");
  }
  return Routine{[call](const Arguments& arguments) {
    launch(arguments, correlate, {}, call, Values(call.x.source, arguments),
           Values(call.w.source, arguments), Values(call.y.source, arguments),
           Values(Source::Output, arguments));
  }};
}

}  // namespace spool::gpu::inline SPOOL_TARGET::vendor
