// The real cuBLASLt and cuDNN check descriptors without a GPU.

#ifdef SPOOL_HAS_CUDA

#include "cuda/vendor.h"

#include "gpu/cases.h"

namespace spool::test {
namespace {

namespace vendor = gpu::vendor;

/// With no GPU, a description that the library accepts gets as far as asking for the device.
template <class Description>
bool is_accepted(const Description& description) {
  try {
    return vendor::prepare(description, 0).has_value();
  } catch (const DeviceError& error) {
    return std::string(error.what()).find("cudaGetDevice") != std::string::npos;
  }
}

Operand dense(const Shape& shape) {
  return {.slot = 0, .shape = shape, .strides = contiguous_strides(shape)};
}

/// The description of one pass over x [2, 4 groups, length].
std::optional<vendor::Correlation> correlation(gpu::Pass pass, std::int64_t groups,
                                               std::int64_t length, kernels::WindowAxis window,
                                               std::int64_t padding_after) {
  const std::int64_t room = length + window.padding + padding_after - window.span();
  Operand x = dense({2, 4 * groups, length});
  Operand w = dense({3 * groups, 4, window.size});
  Operand y = dense({2, 3 * groups, room / window.stride + 1});
  if (pass != gpu::Pass::Forward) std::swap(y, pass == gpu::Pass::InputGrad ? x : w);
  Launch launch{.inputs = {x, w}, .outputs = {y}};
  kernels::Convolution how{.groups = groups};
  how.window.axes[2] = window;
  launch.set_attributes(how);
  return vendor::describe_correlation(launch, pass);
}

}  // namespace

TEST_CASE("cuDNN accepts the descriptors of random convolutions, and refuses a wrong length") {
  auto plain = correlation(gpu::Pass::Forward, 1, 9, {3, 1, 1, 1}, 1).value();
  if (device_count(DeviceType::Cuda) > 0 || !is_accepted(plain)) {
    MESSAGE("skipped: it needs cuDNN, and no GPU");
    return;
  }
  plain.padding_after[1] += 1;
  CHECK_FALSE(is_accepted(plain));

  Cases cases(1);
  for (int round = 0; round < 300; ++round) {
    const kernels::WindowAxis window{cases.between(1, 6), cases.between(1, 4), cases.between(1, 3),
                                     cases.between(0, 5)};
    const std::int64_t length = window.span() + cases.between(0, 20);
    const auto call = correlation(static_cast<gpu::Pass>(round % 3), 1 + round % 2, length, window,
                                  cases.between(0, 5));
    INFO("round ", round);
    CHECK((call && is_accepted(*call)));
  }
}

TEST_CASE("cuBLASLt accepts the descriptors of a matmul at each precision") {
  Launch launch{.inputs = {dense({2, 4, 6}), dense({2, 6, 8})}, .outputs = {dense({2, 4, 8})}};
  if (device_count(DeviceType::Cuda) > 0 || !is_accepted(vendor::describe_gemm(launch).value())) {
    MESSAGE("skipped: it needs cuBLASLt, and no GPU");
    return;
  }
  for (const Precision precision : {Precision::Tf32, Precision::BFloat16, Precision::Float16}) {
    launch.products.precision = precision;
    CHECK(is_accepted(vendor::describe_gemm(launch).value()));
  }
}

}  // namespace spool::test

#endif
