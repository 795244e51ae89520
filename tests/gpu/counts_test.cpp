// What the simulator counts. None of it is a time.

#include "gpu/cases.h"
#include "spool/sim.h"
#include "spool/spool.h"

namespace spool::test {
namespace {

const Device device(DeviceType::Sim);

template <class Work>
sim::Counts counts_of(Work work) {
  sim::start_counting(device);
  [[maybe_unused]] const auto held = work();
  return sim::stop_counting(device);
}

Tensor input(const Shape& shape) { return randn(shape, {.device = device, .requires_grad = true}); }

/// Counts forward and backward of `layer`, with an output gradient that is already there.
template <class Layer>
sim::Counts counts_of_layer(const std::vector<Tensor>& inputs, Layer layer) {
  const Tensor dy = randn_like(layer());
  return counts_of([&] {
    const Tensor y = layer();
    std::vector<Tensor> results = grad(y, inputs, {.gradient = dy});
    results.push_back(y);
    return results;
  });
}

void check_copy_speed(const sim::KernelCounts& kernel, std::int64_t least_floats) {
  INFO(kernel.name);
  CHECK(kernel.global_sectors * 32 >= least_floats * 4);
  CHECK(kernel.global_sectors * 32 <= 1.1 * least_floats * 4);
  CHECK(kernel.wide_bytes >= 0.95 * least_floats * 4);
  CHECK(kernel.bank_conflicts == 0);
}

}  // namespace

TEST_CASE("relu, sums and Adam move the least bytes, sixteen at a time") {
  const Tensor x = input({8, 6, 1000});
  check_copy_speed(counts_of([&] { return relu(x); }).kernels.at(0), 2 * x.numel());
  check_copy_speed(counts_of([&] { return sum(x, {0, 2}); }).kernels.at(0), x.numel());

  const Tensor odd = input({3001});
  optim::Adam adam({x, odd}, {});
  for (const Tensor& parameter : {x, odd}) parameter.set_grad(randn_like(parameter));
  adam.step();
  const sim::Counts counts = counts_of([&] { return adam.step(), 0; });
  CHECK(counts.kernels.size() == 1);
  check_copy_speed(counts.kernels.at(0), 7 * (x.numel() + odd.numel()));
}

TEST_CASE("depthwise conv1d and its gradients move the least bytes, sixteen at a time") {
  for (const auto& [length, taps] : {std::pair{2304, 3}, {400, 31}}) {
    const Tensor x = input({16, 4, length});
    const Tensor w = input({4, 1, taps});
    const ConvOptions options{.padding = "same", .groups = 4};
    const sim::Counts counts = counts_of_layer({x, w}, [&] { return conv1d(x, w, {}, options); });
    INFO(sim::to_string(counts));
    CHECK(counts.kernels.size() == 3);
    for (const auto& kernel : counts.kernels) check_copy_speed(kernel, 2 * x.numel());
  }
}

TEST_CASE("linear and its gradients waste no tensor-core products, and meet few bank conflicts") {
  const Tensor x = input({128, 128});
  const Tensor w = input({128, 128});
  const Tensor b = input({128});
  for (const Contender contender : {Contender::TensorCores, Contender::Warpgroup}) {
    const ProductScope mode({.contender = contender});
    const sim::Counts counts = counts_of_layer({x, w, b}, [&] { return linear(x, w, b); });
    INFO(sim::to_string(counts));
    std::int64_t mma_count = 0;
    for (const auto& kernel : counts.kernels) {
      mma_count += kernel.mma_instructions;
      CHECK(kernel.bank_conflicts <= kernel.shared_requests / 2);
    }
    // Three passes of three TF32 products, in tiles of 16 by 8 by 8.
    CHECK(mma_count == 3 * 3 * 128 * 128 * 128 / (16 * 8 * 8));
  }
}

TEST_CASE("reading a window's taps together saves conv1d sectors") {
  const Tensor x = input({2, 32, 252});
  const Tensor w = input({32, 32, 5});
  const auto count_sectors = [&](Contender contender) {
    const ProductScope mode({.contender = contender});
    return counts_of([&] { return conv1d(x, w, {}, {.padding = 2}); }).kernels.at(0).global_sectors;
  };
  CHECK(count_sectors(Contender::TapReuse) < 0.7 * count_sectors(Contender::TensorCores));
}

}  // namespace spool::test
