// Indexing, sorting and scans, at sizes that reach each of their GPU kernels.

#include "spool/kernels/index.h"
#include "gpu/cases.h"
#include "spool/autograd.h"

namespace spool::test {
namespace {

Tensor make_indices(Cases& cases, const Shape& shape, std::int64_t limit) {
  std::vector<std::int64_t> values(shape.numel());
  for (std::int64_t& value : values) value = cases.between(0, limit - 1);
  return tensor(values, shape);
}

bool are_identical(const Tensor& actual, const Tensor& expected) {
  return actual.shape() == expected.shape() && actual.dtype() == expected.dtype() &&
         all(actual.to(Device()) == expected.to(Device())).item<bool>();
}

struct ScatterCase {
  const char* name;
  Shape values_shape, index_shape;  // The index is expanded to the values' shape.
  int axis;
  std::int64_t limit, distinct_count;
};

const ScatterCase scatter_cases[] = {
    {"one index per line", {70, 1}, {70, 1}, 1, 9, 9},
    {"short lines", {3, 16, 5}, {3, 16, 5}, 1, 4, 4},
    {"bins", {5, 300}, {5, 300}, 1, 270, 270},
    {"bins along an outer axis", {40, 3}, {40, 3}, 0, 7, 7},
    {"bins of a broadcast index", {6, 50}, {1, 50}, 1, 33, 33},
    {"split bins", {2, 2500}, {2, 2500}, 1, 40, 40},
    {"many splits of one bin", {20000}, {20000}, 0, 3, 1},
    {"sorted by counting", {2, 30, 3}, {2, 30, 1}, 1, 5, 5},
    {"sorted rows", {700, 8}, {700, 1}, 0, 300, 300},
    {"sorted runs across three levels", {1100, 3}, {1100, 1}, 0, 3, 2},
    {"sorted in several tiles", {2, 4500}, {2, 4500}, 1, 70000, 70000},
    {"sorted runs in several tiles", {9000}, {9000}, 0, 5000, 20}};

}  // namespace

TEST_ON_EACH_GPU("scatter_add and gather agree with float64 for each distribution of indices") {
  Cases cases(1);
  for (const ScatterCase& scatter : scatter_cases) {
    INFO(std::string(scatter.name));
    Shape target_shape = scatter.values_shape;
    target_shape[scatter.axis] = scatter.limit;
    for (const DType dtype : {DType::Float32, DType::Float64, DType::Int64}) {
      const double scale = dtype == DType::Int64 ? 1000 : 1;
      const DType wide = dtype == DType::Int64 ? dtype : DType::Float64;
      const Tensor target = cases.values(target_shape, scale).to(wide);
      const Tensor values = cases.values(scatter.values_shape, scale).to(wide);
      const Tensor index = make_indices(cases, scatter.index_shape, scatter.distinct_count);
      const Tensor host_index = index.expand(scatter.values_shape);
      const Tensor device_index =
          cases.place(index, DType::Int64, device).expand(scatter.values_shape);
      const Tensor sums = cases.place(target, dtype, device);
      CHECK(are_identical(gather(sums, scatter.axis, device_index),
                          gather(target, scatter.axis, host_index).to(dtype)));
      kernels::scatter_add(sums.array(), cases.place(values, dtype, device).array(),
                           device_index.array(), scatter.axis);
      CHECK(matches(sums, scatter_add(target, scatter.axis, host_index, values),
                    tolerance_for(dtype)));
    }
  }
}

TEST_ON_EACH_GPU("scatter_add repeats its bits, and reports the first bad index") {
  Cases cases(2);
  for (const ScatterCase& scatter : scatter_cases) {
    INFO(std::string(scatter.name));
    Shape target_shape = scatter.values_shape;
    target_shape[scatter.axis] = scatter.limit;
    const Tensor target = zeros(target_shape, {.device = device});
    const Tensor values = cases.values(scatter.values_shape).to(DType::Float32).to(device);
    const auto add_at = [&](const Tensor& index) {
      return scatter_add(target, scatter.axis, index.to(device).expand(values.shape()), values);
    };
    const Tensor index = make_indices(cases, scatter.index_shape, scatter.distinct_count);
    CHECK(are_identical(add_at(index), add_at(index)));

    const Tensor position = arange(index.numel()).reshape(index.shape());
    const std::int64_t first_bad = index.numel() / 3;
    const Tensor bad_index = where(position >= first_bad, first_bad - position - 7, index);
    CHECK_ERROR(ValueError, sum(add_at(bad_index)).item<float>(), "index -7 is outside");
  }
}

TEST_ON_EACH_GPU("embedding copies whole rows of any dtype and alignment") {
  Cases cases(3);
  const Tensor indices = make_indices(cases, {3, 7}, 10);
  for (const DType dtype : {DType::Bool, DType::BFloat16, DType::Float32, DType::Int64}) {
    const Tensor table = cases.values({10, 96}, 9).to(DType::Int64).to(dtype);
    for (const std::int64_t first : {0, 1}) {
      CHECK(
          are_identical(embedding(indices.to(device), table.to(device).slice(1, first, first + 80)),
                        embedding(indices, table.slice(1, first, first + 80))));
    }
  }
  const Tensor table = ones({10, 8}, {.device = device});
  CHECK_ERROR(ValueError, sum(embedding(arange(9, 20, 3, {.device = device}), table)).item<float>(),
              "index 12 is outside");
}

TEST_ON_EACH_GPU("nonzero and masked_select keep row-major order") {
  Cases cases(4);
  for (const Shape& shape : {Shape{}, Shape{0, 3}, Shape{512}, Shape{3, 1, 171}, Shape{90, 101}}) {
    for (const double threshold : {-2.0, 0.0, 0.97, 2.0}) {
      INFO(to_string(shape), " above ", threshold);
      const Tensor x = cases.values(shape).requires_grad_();
      const Tensor mask = x > threshold;
      const Tensor device_x = x.detach().to(device).requires_grad_();
      const Tensor device_mask = cases.place(mask, DType::Bool, device);
      CHECK(are_identical(nonzero(device_mask), nonzero(mask)));
      const Tensor actual = masked_select(device_x, device_mask);
      const Tensor expected = masked_select(x, mask);
      CHECK(are_identical(actual, expected));
      CHECK(are_identical(grad(sum(square(actual)), {device_x})[0],
                          grad(sum(square(expected)), {x})[0]));
    }
  }
}

TEST_ON_EACH_GPU("arange takes new bounds on each run of a plan") {
  for (const std::int64_t start : {std::int64_t{0}, std::int64_t{-9}, INT64_MAX - 9000}) {
    CHECK(are_identical(arange(start, start + 9000, 3, {.device = device}),
                        arange(start, start + 9000, 3)));
  }
  CHECK(are_identical(arange(5, -5, -2, {.device = device}), arange(5, -5, -2)));
  CHECK(matches(arange(0.5, 2, 0.25, {.device = device}), arange(0.5, 2, 0.25)));
  CHECK(arange(0, {.device = device}).numel() == 0);
}

TEST_ON_EACH_GPU("sort and topk are stable at every row length") {
  Cases cases(5);
  for (const std::int64_t length : {1, 64, 65, 256, 700, 4096, 4097, 9000}) {
    for (const DType dtype : {DType::Float32, DType::Float64, DType::Int64}) {
      if (length > 4097 && dtype != DType::Float32) continue;
      INFO("length ", length, " of ", to_string(dtype));
      const Shape shape = {length < 1000 ? 5 : 2, length};
      const Tensor ties = (make_indices(cases, shape, 41) - 20).to(DType::Float64);
      Tensor x = where(cases.values(shape) > 0, ties, cases.values(shape, 1e12));
      x = where(x == 20, NAN, where(x == 19, -0.0, where(x == 18, -INFINITY, x))).to(dtype);
      const bool descending = cases.coin();
      CHECK(are_identical(argsort(x.to(device), 1, descending), argsort(x, 1, descending)));
      const std::int64_t k =
          cases.between(1, std::min<std::int64_t>(length, cases.coin() ? 8 : 99));
      CHECK(are_identical(topk(x.to(device), k, 1, descending).indices,
                          topk(x, k, 1, descending).indices));
    }
  }
}

TEST_ON_EACH_GPU("cumsum and its gradient agree with float64 on split lines") {
  Cases cases(6);
  for (const Shape& shape : {Shape{40, 16, 1}, Shape{3, 300, 1}, Shape{2, 40000, 1},
                             Shape{2, 70, 33}, Shape{1, 4200, 2}}) {
    INFO(to_string(shape));
    const Tensor x = cases.values(shape).requires_grad_();
    const Tensor dy = cases.values(shape);
    const Tensor device_x = x.detach().to(DType::Float32).to(device).requires_grad_();
    const Tensor actual = cumsum(device_x, 1);
    const Tensor expected = cumsum(x, 1);
    CHECK(matches(actual, expected));
    CHECK(matches(grad(actual, {device_x}, {.gradient = dy.to(DType::Float32).to(device)})[0],
                  grad(expected, {x}, {.gradient = dy})[0]));
    const Tensor integers = make_indices(cases, shape, 1000);
    CHECK(are_identical(cumsum(integers.to(device), 1), cumsum(integers, 1)));
  }
}

}  // namespace spool::test
