#include <algorithm>

#include "common.h"

namespace spool::test {

TEST_ON_EACH_DEVICE("assignment to a temporary view writes its elements") {
  const Tensor x = zeros({3, 2}, {.device = device});
  x.select(0, 0) = tensor({1, 2});
  x.slice(0, 1, 3).select(1, 1) = 7;
  CHECK(near(x, {1, 2, 0, 7, 0, 7}));
  x.slice(0, 1, 3) = x.slice(0, 0, 2);
  CHECK(near(x, {1, 2, 1, 2, 0, 7}));
  x.select(0, 0) = x.select(0, 1) = x.select(0, 2);
  CHECK(near(x, {0, 7, 0, 7, 0, 7}));
  x.detach() = 0.5;
  CHECK(near(x, std::vector(6, 0.5)));
  CHECK_ERROR(ShapeError, x.select(0, 0) = ones({3}), "assignment", line_here());
}

TEST_ON_EACH_DEVICE("assignment to a view is differentiable") {
  const Tensor x = learned({1, 2, 3}, device);
  const Tensor source = learned({5}, device);
  const Tensor y = x * 2;
  y.slice(0, 0, 2) = source * 3;
  sum(y).backward();
  CHECK(near(x.grad(), {0, 0, 2}));
  CHECK(near(source.grad(), {6}));
  CHECK_ERROR(InPlaceError, x.select(0, 0) = 1, "leaf");
}

TEST_ON_EACH_DEVICE("assignment to a temporary copy throws") {
  const Tensor x = ones({2, 3}, {.device = device});
  const Tensor leaf = learned({1, 2}, device);
  CHECK_ERROR(InPlaceError, masked_select(x, x > 0) = 0, "temporary copy");
  CHECK_ERROR(InPlaceError, index_select(x, 0, arange(1, {.device = device})) = 0, "lost");
  CHECK_ERROR(InPlaceError, x.transpose(0, 1).flatten() = 0, "temporary copy");
  CHECK_ERROR(InPlaceError, x.to(DType::Float64) = x, "temporary copy");
  CHECK_ERROR(InPlaceError, embedding(tensor<std::int64_t>({0}).to(device), x) = 0,
              "temporary copy");
  CHECK_ERROR(InPlaceError, exp(leaf) = 0, "temporary copy");
  CHECK(near(x, std::vector(6, 1.0)));
}

TEST_ON_EACH_DEVICE("assignment to grad() writes the gradient or throws") {
  const Tensor x = learned({1, 2}, device);
  CHECK_ERROR(ValueError, x.grad() = x.detach(), "set_grad()");
  sum(x * x).backward();
  x.grad() = x.grad() * 0.5;
  CHECK(near(x.grad(), {1, 2}));
  CHECK_ERROR(ValueError, x.grad() = Tensor(), "reset_grad()");
}

TEST_CASE("assignment to a variable or to a container's element rebinds the handle") {
  const Tensor x = arange(3);
  Tensors views = x.split(1);
  std::swap(views[0], views[1]);
  std::ranges::reverse(views);
  views.erase(views.begin());
  views[0] = ones({4});
  views.insert(views.begin(), x.select(0, 2));
  CHECK(near(x, {0, 1, 2}));
  CHECK(near(views[0], {2}));
  CHECK(near(views[1], {1, 1, 1, 1}));
  CHECK(near(views[2], {1}));
  static_assert(std::copyable<Tensor> && std::is_nothrow_move_assignable_v<Tensor>);
}

}  // namespace spool::test
