#include <thread>

#include "gpu/cases.h"
#include "gpu/mnist1d.h"
#include "spool/queue.h"

namespace spool::test {

TEST_ON_EACH_GPU("copies longer than the staging buffers arrive whole") {
  std::vector<std::int64_t> values(1'200'003);
  std::iota(values.begin(), values.end(), 0);
  CHECK(tensor(values).to(device).to_vector<std::int64_t>() == values);
}

TEST_ON_EACH_GPU("an upload waits for the kernels that still read its target") {
  const Tensor input = zeros({64}, {.device = device});
  const Tensor total = zeros({64}, {.device = device});
  for (int round = 1; round <= 40; ++round) {
    input.copy_(full({64}, round, {DType::Float32}));
    total.add_(input);
    flush();
  }
  CHECK(near(total, std::vector<double>(64, 820)));
}

TEST_CASE("eight threads pass tensors round eight simulated devices" *
          doctest::test_suite("threads")) {
  constexpr int devices = 8;
  std::vector<double> results(devices);
  std::vector<std::thread> threads;
  threads.reserve(devices);
  for (int index = 0; index < devices; ++index) {
    threads.emplace_back([&results, index] {
      Tensor x = full({24, 24}, index + 1, {DType::Float32});
      for (int hop = 0; hop < 2 * devices; ++hop) {
        x = x.to(Device(DeviceType::Sim, (index + hop) % devices));
        x = matmul(x, ones_like(x)) / 24 + 1;
      }
      results[index] = mean(x).item<double>();
    });
  }
  for (std::thread& thread : threads) thread.join();
  for (int index = 0; index < devices; ++index) {
    CHECK(results[index] == doctest::Approx(index + 1 + 2 * devices));
  }
}

TEST_CASE("a missing GPU is explained" * doctest::skip(has(DeviceType::Cuda))) {
  CHECK_ERROR(DeviceError, zeros({1}, {.device = "cuda:0"}), "there is no device cuda:0", "cause",
              "sim:0");
}

TEST_ON_EACH_GPU("20 training steps of the MNIST-1D CNN match the CPU's") {
  const auto train = [](Device where) {
    Mnist1dTraining training(where);
    std::vector<Tensor> results(20);
    for (Tensor& loss : results) loss = training.step(100);
    for (const Tensor& parameter : training.model().parameters())
      results.push_back(parameter.detach());
    return results;
  };
  const std::vector<Tensor> expected = train(Device());
  const std::vector<Tensor> actual = train(device);
  CHECK(expected[19].item<double>() < expected[0].item<double>() / 2);
  for (std::size_t at = 0; at < expected.size(); ++at)
    CHECK(matches(actual[at], expected[at], 1e-4));
}

}  // namespace spool::test
