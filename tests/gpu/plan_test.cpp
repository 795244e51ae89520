#include "gpu/cases.h"
#include "spool/spool.h"

namespace spool::test {
namespace {

std::size_t occurrences(const std::string& text, const std::string& word) {
  std::size_t count = 0;
  for (auto at = text.find(word); at != std::string::npos; at = text.find(word, at + 1)) ++count;
  return count;
}

}  // namespace

TEST_ON_EACH_GPU("a replayed plan follows new addresses and scalars, around a download too") {
  Cases cases(1);
  std::vector<Tensor> kept;  // So that no round gets an earlier one's addresses.
  for (int round = 1; round <= 5; ++round) {
    const auto compute = [&](const Tensor& x) {
      const Tensor first = softmax(x * round, 1);
      const Tensor moved = first.to(Device()).to(x.device());
      return softmax(matmul(moved, x) - round, 0) + first;
    };
    const Tensor x = cases.values({9, 9});
    kept.push_back(compute(x.to(device)));
    CHECK(matches(kept.back(), compute(x), 1e-12));
  }
}

TEST_ON_EACH_GPU("a replayed plan reports a fault, and skips its update") {
  const Tensor w = zeros({2, 3}, {.device = device, .requires_grad = true});
  const Tensor b = zeros({3}, {.device = device, .requires_grad = true});
  optim::SGD sgd({w, b}, {.lr = 1});
  const auto step = [&](std::int64_t target) {
    sgd.zero_grad();
    cross_entropy(w + b, tensor<std::int64_t>({0, target}).to(device)).backward();
    sgd.step();
  };
  for (int round = 0; round < 4; ++round) step(1);
  const std::vector<double> before = w.to_vector<double>();
  CHECK_ERROR(ValueError, step(3), "row 1 has the target 3");
  CHECK(near(w, before, 0));
  step(1);
  CHECK_FALSE(near(w, before));
}

TEST_ON_EACH_GPU("bias gradients that ride on weight gradients agree with float64") {
  Cases cases(2);
  for (int round = 0; round < 12; ++round) {
    const std::int64_t groups = cases.between(1, 2);
    const std::int64_t out = groups * cases.between(2, 40);
    const bool is_conv = round % 2 == 0;
    const std::int64_t rows = cases.between(1, 200);
    const std::vector<Tensor> values = {
        cases.values(is_conv ? Shape{2, 3 * groups, rows} : Shape{rows, 70}),
        cases.values(is_conv ? Shape{out, 3, 3} : Shape{out, 70}), cases.values({out}),
        cases.values(is_conv ? Shape{2, out, rows} : Shape{rows, out})};
    const auto gradients = [&](DType dtype, Device where) {
      const Tensor x = cases.place(values[0], dtype, where);
      const Tensor w = values[1].to(dtype).to(where).clone().requires_grad_();
      const Tensor b = values[2].to(dtype).to(where).clone().requires_grad_();
      const Tensor dy = cases.place(values[3], dtype, where);
      synchronize();
      const Tensor y =
          is_conv ? conv1d(x, w, b, {.padding = 1, .groups = groups}) : linear(x, w, b);
      std::vector<Tensor> results = grad(y, {w, b}, {.gradient = dy});
      synchronize();
      return results;
    };
    const DType dtype = round % 3 == 0 ? DType::Float64 : DType::Float32;
    const std::vector<Tensor> actual = gradients(dtype, device);
    CHECK(occurrences(last_plan(device), "map") + occurrences(last_plan(device), "sum") == 0);
    const std::vector<Tensor> expected = gradients(DType::Float64, Device());
    for (const int at : {0, 1}) CHECK(matches(actual[at], expected[at], tolerance_for(dtype)));
  }
}

TEST_ON_EACH_GPU("the fused gradient of conv, relu and pool agrees with float64") {
  Cases cases(4);
  const Tensor x = cases.values({2, 3, 41});
  const Tensor w = cases.values({5, 3, 3});
  const auto gradient = [&](DType dtype, Device where) {
    const Tensor weight = w.to(dtype).to(where).clone().requires_grad_();
    const Tensor y = nn::MaxPool1d(4)(relu(conv1d(x.to(dtype).to(where), weight)));
    return grad(mean(square(y - 1)), {weight})[0];
  };
  const Tensor actual = gradient(DType::Float32, device);
  CHECK(matches(actual, gradient(DType::Float64, Device())));
}

TEST_ON_EACH_GPU("bundled maps keep their own lengths, alignments and scalars") {
  Cases cases(3);
  std::vector<Tensor> sources, placed, results(40);
  for (int part = 0; part < 40; ++part) {
    sources.push_back(cases.values({part % 3 == 0 ? cases.between(2, 5) : cases.between(2, 1500)}));
    placed.push_back(sources.back().to(DType::Float32).to(device).slice(0, part % 2, INT32_MAX));
  }
  synchronize();
  for (int part = 0; part < 40; ++part) results[part] = placed[part] * (part + 2);
  synchronize();
  CHECK(occurrences(last_plan(device), "multi_tensor_map") == 2);
  for (int part = 0; part < 40; ++part) {
    CHECK(matches(results[part], sources[part].slice(0, part % 2, INT32_MAX) * (part + 2)));
  }
}

TEST_ON_EACH_GPU("maps that depend on each other are not bundled") {
  const Tensor x = ones({900}, {.device = device});
  synchronize();
  x.slice(0, 0, 600).mul_(2);
  x.slice(0, 299, 900).mul_(3);
  CHECK(near(sum(x), {299 * 2 + 301 * 6 + 300 * 3}));
}

}  // namespace spool::test
