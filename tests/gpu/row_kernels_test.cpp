// The kernels for contiguous float32 rows.

#include "gpu/reference.h"
#include "spool/kernels/norm.h"

namespace spool::test {
namespace {

Tensor make_targets(Cases& cases, const Shape& logits) {
  std::vector<std::int64_t> targets(logits[0]);
  for (std::int64_t& target : targets) {
    target = cases.between(0, 4) == 0 ? -100 : cases.between(0, logits[1] - 1);
  }
  return tensor(targets);
}

}  // namespace

TEST_ON_EACH_GPU("a reduced cross entropy and its gradient are one kernel") {
  Cases cases(1);
  for (const Shape& shape :
       {Shape{1, 1}, {100, 10}, {16, 2}, {32, 35}, {300, 12}, {9, 200}, {3, 1001}}) {
    const Tensors operands = {cases.values(shape, 5), make_targets(cases, shape)};
    for (const Reduction reduction : {Reduction::Mean, Reduction::Sum}) {
      INFO(shape);
      const KernelNames names = check_against_float64(device, operands, [&](const Tensors& t) {
        const Tensor loss = cross_entropy(t[0], t[1], {.reduction = reduction});
        return Tensors{loss, grad(loss, {t[0]})[0]};
      });
      CHECK(std::ranges::count(names, "reduced_cross_entropy") == 1);
      if (reduction == Reduction::Mean) CHECK(names.size() == 1);
    }
    check_against_float64(device, operands, [](const Tensors& t) {
      const Tensor losses = cross_entropy(t[0], t[1], {.reduction = Reduction::None});
      return Tensors{losses, grad(cross_entropy(t[0], t[1]) * 3 + sum(losses), {t[0]})[0]};
    });
  }
}

TEST_ON_EACH_GPU("a mean cross entropy of ignored rows is zero, even with infinite logits") {
  const Tensors operands = {full({3, 4}, -INFINITY, {.dtype = DType::Float64}),
                            full({3}, -100, {.dtype = DType::Int64})};
  check_against_float64(device, operands, [](const Tensors& t) {
    const Tensor loss = cross_entropy(t[0], t[1]);
    return Tensors{loss, grad(loss, {t[0]})[0]};
  });
}

TEST_ON_EACH_GPU("softmax agrees with float64 for every team size, special values too") {
  Cases cases(2);
  for (const std::int64_t length : {1, 3, 8, 50, 128, 129, 512, 770, 4100, 16385}) {
    const Tensor x = cases.values({length > 1000 ? 3 : 11, length}, 20);
    x.select(0, 1).slice(0, length / 2, length / 2 + 1).fill_(NAN);
    x.select(0, 2).slice(0, 0, length / 2).fill_(-INFINITY);
    INFO(length);
    check_against_float64(device, {x}, [](const Tensors& t) {
      return Tensors{softmax(t[0], 1), log_softmax(t[0], 1)};
    });
  }
}

TEST_ON_EACH_GPU("layer and group norm are one kernel each way, and stay accurate far from zero") {
  Cases cases(4);
  const std::pair<Shape, std::int64_t> shapes_and_groups[] = {
      {{5, 7}, 1},  {{9, 128}, 1},  {{3, 770}, 1},   {{2, 4100}, 1},
      {{4, 12}, 3}, {{3, 6, 5}, 2}, {{2, 8, 100}, 2}};
  for (const auto& shape_and_groups : shapes_and_groups) {
    const Shape& shape = shape_and_groups.first;
    INFO(shape);
    const Tensor x = (cases.values(shape) + 1000).to(DType::Float32).to(DType::Float64);
    const Tensors operands = {x, cases.values({shape[1]}), cases.values({shape[1]}),
                              cases.values(shape)};
    const auto normalize = [&](const Tensors& t) {
      const Tensor y = group_norm(t[0], shape_and_groups.second, t[1], t[2]);
      Tensors results = grad(y, {t[0], t[1], t[2]}, {.gradient = t[3].detach()});
      results.push_back(y);
      return results;
    };
    CHECK(check_against_float64(device, operands, normalize, 3e-5) ==
          KernelNames{"norm", "norm_grad", "sum", "sum"});
  }
}

TEST_ON_EACH_GPU("a team of the norm's gradient takes several samples") {
  Cases cases(5);
  for (const Shape& sizes : {Shape{7, 2, 3, 4}, {5, 1, 600, 1}}) {
    const Shape per_channel = {sizes[1], sizes[2]}, partials = {3, sizes[1], sizes[2], sizes[3]};
    const Tensors operands = {cases.values(sizes), cases.values(per_channel), cases.values(sizes)};
    check_against_float64(device, operands, [&](const Tensors& t) {
      const TensorOptions options = {t[0].dtype(), t[0].device()};
      const bool is_gpu = !t[0].device().is_cpu();
      const Tensor y = zeros(sizes, options), dx = zeros(sizes, options);
      const Tensor moments = zeros({sizes[0], sizes[1], kernels::norm_moments}, options);
      const Tensor dweight = zeros(is_gpu ? partials : per_channel, options),
                   dbias = dweight.clone();
      submit(kernels::norm_kernel, {&t[0].array(), &t[1].array(), &t[1].array()},
             {&y.array(), &moments.array()}, std::int64_t{0}, {1e-5});
      submit(kernels::norm_grad_kernel,
             {&t[0].array(), &t[1].array(), &t[2].array(), &moments.array()},
             {&dx.array(), &dweight.array(), &dbias.array()}, std::int64_t{0});
      return is_gpu ? Tensors{dx, sum(dweight, {0, 3}), sum(dbias, {0, 3})}
                    : Tensors{dx, dweight, dbias};
    });
  }
}

TEST_ON_EACH_GPU("1-D max pools and their gradients agree with float64, ties and NaN too") {
  Cases cases(3);
  for (int round = 0; round < 40; ++round) {
    const std::int64_t window = cases.between(1, 9);
    const PoolOptions options{.stride = cases.between(0, 5),
                              .padding = cases.between(0, window / 2),
                              .ceil_mode = cases.coin()};
    const Tensor x = floor(cases.values({2, 3, window + cases.between(0, 30)}, 3));
    x.select(0, 0).select(0, 0).slice(0, window / 2, window / 2 + 1).fill_(NAN);
    x.select(0, 1).select(0, 0).fill_(-INFINITY);
    const Tensor dy = cases.values(max_pool1d(x, window, options).shape());
    INFO(x.shape(), ", window ", window);
    check_against_float64(device, {x, dy}, [&](const Tensors& t) {
      const Tensor y = max_pool1d(t[0], window, options);
      return Tensors{y, grad(y, {t[0]}, {.gradient = t[1].detach()})[0]};
    });
  }
}

}  // namespace spool::test
