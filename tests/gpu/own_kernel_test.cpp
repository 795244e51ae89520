#include "gpu/cases.h"
#include "spool/autograd.h"
#include "spool/queue.h"

constinit spool::Kernel cube_kernel{.name = "cube"};

namespace spool::test {

TEST_ON_EACH_GPU("a user's own kernel runs in a custom Function") {
  const Function cube{.name = "cube",
                      .forward =
                          [](FunctionContext& context, const std::vector<Tensor>& inputs) {
                            const Tensor x = inputs[0].contiguous();
                            const Array y = Array::empty(x.shape(), DType::Float32, x.device());
                            submit(cube_kernel, {&x.array()}, {&y}, std::int64_t{0});
                            context.saved = inputs;
                            return std::vector{Tensor(y)};
                          },
                      .backward =
                          [](FunctionContext& context, const std::vector<Tensor>& grads) {
                            return std::vector{3 * square(context.saved[0]) * grads[0]};
                          }};
  const Tensor x = tensor<float>({1, -2, 3}, {.device = device, .requires_grad = true});
  for (int round = 1; round <= 3; ++round) {
    const Tensor y = cube({x * round})[0];
    const double scale = round * round * round;
    CHECK(near(y, {scale, -8 * scale, 27 * scale}));
    CHECK(near(grad(sum(y), {x})[0], {3 * scale, 12 * scale, 27 * scale}));
  }
}

}  // namespace spool::test
