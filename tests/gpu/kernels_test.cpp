#include "gpu/cases.h"
#include "spool/kernels/index.h"
#include "spool/kernels/pool.h"
#include "spool/kernels/random.h"
#include "spool/kernels/rows.h"

namespace spool::test {
namespace {

/// `run(dtype, device)` gives some tensors, which must be those that it gives in float64 on the
/// CPU.
template <class Run>
void check_against_cpu(int round, Device device, Run run) {
  const DType dtype = round % 3 == 0 ? DType::Float64 : DType::Float32;
  const std::vector<Tensor> actual = run(dtype, device);
  const std::vector<Tensor> expected = run(DType::Float64, Device());
  for (std::size_t at = 0; at < actual.size(); ++at) {
    INFO("round ", round, ", result ", at);
    CHECK(matches(actual[at], expected[at], tolerance_for(dtype)));
  }
}

Tensor integers(Cases& cases, const Shape& shape, std::int64_t least, std::int64_t most) {
  std::vector<std::int64_t> values(shape.numel());
  for (std::int64_t& value : values) value = cases.between(least, most);
  return tensor(values, shape);
}

/// Few distinct values, so that there are ties, and some NaN.
Tensor with_ties(Cases& cases, const Shape& shape) {
  const Tensor values = integers(cases, shape, 0, 40).to(DType::Float64);
  return where(values == (cases.coin() ? 40 : -1), NAN, values);
}

}  // namespace

TEST_ON_EACH_GPU("softmax, cross entropy and extremes agree with the CPU's") {
  Cases cases(1);
  for (int round = 0; round < 40; ++round) {
    const std::int64_t length = cases.between(1, round % 4 == 0 ? 1500 : round % 4 == 1 ? 150 : 9);
    const Shape rows = {cases.between(1, 3), cases.between(1, length < 10 ? 150 : 3)};
    const Shape shape = {rows[0], rows[1], length};
    const Tensor x = cases.values(shape, 5) + 100;
    const Tensor ties = with_ties(cases, shape);
    const Tensor targets = integers(cases, rows, -1, length - 1);
    check_against_cpu(round, device, [&](DType dtype, Device where) {
      const Tensor in = cases.place(x.to(DType::Float32), dtype, where);
      const std::vector<Tensor> out = {
          cases.room(shape, dtype, where), cases.room(rows, dtype, where),
          cases.room(shape, dtype, where), cases.room(rows, dtype, where),
          cases.room(rows, DType::Int64, where)};
      kernels::softmax(static_cast<kernels::SoftmaxForm>(round % 2), out[0].array(), in.array());
      kernels::cross_entropy(out[1].array(), out[2].array(), in.array(),
                             cases.place(targets, DType::Int64, where).array(), -1);
      kernels::extreme(static_cast<kernels::Extreme>(round / 4 % 2), out[3].array(), out[4].array(),
                       cases.place(ties, dtype, where).array());
      return out;
    });
  }
}

TEST_ON_EACH_GPU("max pooling and its gradient agree with the CPU's") {
  Cases cases(2);
  for (int round = 0; round < 45; ++round) {
    Shape x_shape = {cases.between(1, 3), cases.between(1, 3)};
    Shape y_shape = x_shape;
    kernels::Window window;
    for (int axis = round / 3 % 3; axis < 3; ++axis) {
      kernels::WindowAxis& along = window.axes[axis];
      along = {cases.between(1, 3), cases.between(1, 3), cases.between(1, 2), cases.between(0, 2)};
      x_shape.push_back(along.span() + cases.between(0, 6));
      y_shape.push_back((x_shape.back() + 2 * along.padding - along.span()) / along.stride + 1);
    }
    const Tensor x = with_ties(cases, x_shape);
    const Tensor dy = cases.values(y_shape);
    check_against_cpu(round, device, [&](DType dtype, Device where) {
      const std::vector<Tensor> out = {cases.room(y_shape, dtype, where),
                                       cases.room(y_shape, DType::Int32, where),
                                       cases.room(x_shape, dtype, where)};
      kernels::max_pool(out[0].array(), out[1].array(), cases.place(x, dtype, where).array(),
                        window);
      kernels::max_pool_grad(out[2].array(), cases.place(dy, dtype, where).array(), out[1].array(),
                             window);
      return out;
    });
  }
}

TEST_ON_EACH_GPU("gather and scatter_add agree with the CPU's") {
  Cases cases(3);
  for (int round = 0; round < 30; ++round) {
    const Shape whole = {cases.between(1, 9), cases.between(1, 9), cases.between(1, 9)};
    const auto axis = static_cast<int>(cases.between(0, 2));
    Shape part = whole;
    part[axis] = cases.between(1, 12);
    const Tensor source = cases.values(whole);
    const Tensor index = integers(cases, part, 0, whole[axis] - 1);
    check_against_cpu(round, device, [&](DType dtype, Device where) {
      const Tensor at = cases.place(index, DType::Int64, where);
      const std::vector<Tensor> out = {cases.room(part, dtype, where),
                                       cases.place(source, dtype, where)};
      kernels::gather(out[0].array(), out[1].array(), at.array(), axis);
      kernels::scatter_add(out[1].array(), out[0].array(), at.array(), axis);
      return out;
    });
  }
}

TEST_ON_EACH_GPU("random numbers are the CPU's, from any first position") {
  for (int round = 0; round < 12; ++round) {
    const auto distribution = static_cast<kernels::Distribution>(round % 2);
    check_against_cpu(round, device, [&](DType dtype, Device where) {
      const Tensor out = zeros({1 + round * 131}, {dtype, where});
      kernels::random(distribution, out.array(), {0xfedcba9876543210U, 5}, round * 7);
      return std::vector{out};
    });
  }
}

TEST_ON_EACH_GPU("of several bad targets the first is reported, and the device stays usable") {
  std::vector<std::int64_t> targets(900, 1);
  for (std::size_t row = 317; row < targets.size(); row += 5) targets[row] = 3 + row;
  const Tensor logits = zeros({900, 3}, {.device = device});
  CHECK_ERROR(ValueError, cross_entropy(logits, tensor(targets).to(device)).item<float>(),
              "row 317 has the target 320");
  CHECK(near(sum(logits + 1), {2700}));
}

}  // namespace spool::test
