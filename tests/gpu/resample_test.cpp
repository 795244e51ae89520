#include "spool/kernels/resample.h"

#include "gpu/cases.h"

namespace spool::test {
namespace {

using kernels::Resampling;

void check_resample(Cases& cases, Shape shape, Resampling resampling, Device device) {
  for (const std::int64_t transposed : {0, 1}) {
    resampling.transposed = transposed;
    shape[resampling.axis] = transposed != 0 ? resampling.to : resampling.from;
    INFO("kind ", static_cast<int>(resampling.kind), " from ", resampling.from, " to ",
         resampling.to, " on axis ", resampling.axis, " of ", to_string(shape), ", transposed ",
         transposed);
    const Tensor x = cases.values(shape);
    shape[resampling.axis] = transposed != 0 ? resampling.from : resampling.to;
    const auto run = [&](DType dtype, Device target_device) {
      const Tensor source = cases.place(x, dtype, target_device);
      Tensor y = cases.room(shape, dtype, target_device);
      submit(kernels::resample_kernel, {&source.array()}, {&y.array()}, resampling);
      return y;
    };
    const DType dtype = cases.between(0, 3) == 0 ? DType::Float64 : DType::Float32;
    CHECK(matches(run(dtype, device), run(DType::Float64, Device()), tolerance_for(dtype)));
  }
}

}  // namespace

TEST_ON_EACH_GPU("each kind of resampling and its transpose agree with float64") {
  Cases cases(1);
  for (int round = 0; round < 96; ++round) {
    Resampling resampling{.kind = static_cast<Resampling::Kind>(round % 6),
                          .axis = cases.between(0, 2),
                          .from = cases.between(1, cases.coin() ? 12 : 200),
                          .to = cases.between(1, cases.coin() ? 12 : 200)};
    if (resampling.kind == Resampling::Kind::Reverse) resampling.to = resampling.from;
    if (resampling.kind == Resampling::Kind::Windows) {
      resampling.size = cases.between(1, std::min<std::int64_t>(resampling.from, 20));
      resampling.stride = cases.between(1, 4);
      resampling.padding = cases.between(0, resampling.size / 2);
      resampling.to =
          (resampling.from + 2 * resampling.padding - resampling.size) / resampling.stride + 1;
    }
    check_resample(cases, {cases.between(1, 4), cases.between(1, 4), cases.between(1, 4)},
                   resampling, device);
  }
}

TEST_ON_EACH_GPU("resampling agrees with float64 where a thread takes several lines") {
  Cases cases(2);
  cases.keep_dense = true;
  check_resample(cases, {4507, 0}, {Resampling::Kind::Linear, 1, 30, 61}, device);
  check_resample(cases, {0, 4507}, {Resampling::Kind::Reverse, 0, 31, 31}, device);
  check_resample(cases, {1501, 0}, {Resampling::Kind::Adaptive, 1, 400, 3}, device);
}

}  // namespace spool::test
