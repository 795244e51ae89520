#include "spool/interop/eigen.h"

#include "spool/autograd.h"
#include "support/expect.h"

using namespace spool;
using namespace spool::test;

TEST_CASE("Eigen's matrices, blocks and maps are borrowed in their own order") {
  const auto matrix = std::make_shared<Eigen::MatrixXf>(2, 3);
  *matrix << 1, 2, 3, 4, 5, 6;
  CHECK(near(borrow(*matrix, matrix), {1, 2, 3, 4, 5, 6}));
  CHECK(near(borrow(matrix->transpose(), matrix), {1, 4, 2, 5, 3, 6}));
  CHECK(matches(borrow(matrix->row(1), matrix), tensor<float>({4, 5, 6})));
  CHECK(matches(borrow(matrix->col(1), matrix), tensor<float>({2, 5})));
  using EveryOther = Eigen::Map<Eigen::ArrayXf, 0, Eigen::InnerStride<2>>;
  CHECK(near(borrow(EveryOther(matrix->data(), 3), matrix), {1, 2, 3}));

  borrow(matrix->block(1, 1, 1, 2), matrix).mul_(10);
  CHECK((*matrix)(1, 0) == 4);
  CHECK((*matrix)(1, 2) == 60);
}

TEST_CASE("a tensor is an Eigen::Map, through which a write is counted") {
  const Tensor x = arange(6.0).reshape({2, 3});
  const Tensor loss = sum(x * ones({3}, {.requires_grad = true}));
  const Tensor queued = x + 1;
  CHECK(read_matrix<float>(x)(1, 0) == 3);
  CHECK(read_matrix<float>(x.select(0, 1)).rows() == 3);
  CHECK(read_matrix<float>(x).data() == x.read<float>().data());
  loss.backward({.retain_graph = true});

  const Tensor gram = zeros({2, 2});
  const auto rows = read_matrix<float>(x);
  write_matrix<float>(gram) = rows.lazyProduct(rows.transpose());
  CHECK(near(gram, {5, 14, 14, 50}));
  write_matrix<float>(x.select(0, 0)) = read_matrix<float>(x.select(0, 1));
  write_matrix<float>(x.select(0, 1)) = write_matrix<float>(x.select(0, 0));
  CHECK(near(x, {3, 4, 5, 3, 4, 5}));
  CHECK(near(queued, {1, 2, 3, 4, 5, 6}));
  CHECK_ERROR(InPlaceError, loss.backward(), "write_matrix", "eigen.cpp:");

  CHECK_ERROR(ShapeError, read_matrix<float>(zeros({1, 2, 3})), "[1, 2, 3]", "reshape");
  CHECK_ERROR(ShapeError, read_matrix<float>(x.transpose(0, 1)), "read_matrix", "contiguous");
  CHECK_ERROR(DTypeError, read_matrix<double>(x), "float64");
}
