#include "op_record.h"

#include <cstdlib>

#include "spool/autograd/grad.h"

namespace spool::test {
namespace {

constexpr double nudge = 1e-6;

bool learns(const Dense& x) { return x.dtype == DType::Float64 && !x.constant; }

double dot(const std::vector<double>& a, const std::vector<double>& b) {
  double sum = 0;
  for (std::size_t at = 0; at < a.size(); ++at) sum += a[at] * b.at(at);
  return sum;
}

Dense moved(Dense x, const Dense& direction, double distance) {
  for (std::size_t at = 0; at < x.values.size(); ++at) {
    x.values[at] += distance * direction.values[at];
  }
  return x;
}

// The op on one device. Its gradients are those of sum(result * weights).
struct Run {
  Run(const Sample& sample, Ref inputs, DType real, Device device, Draw& choices) : draw(choices) {
    for (const Dense& input : inputs) {
      tensors.push_back(strided(input, real, device, draw).requires_grad_(learns(input)));
      if (learns(input)) leaves.push_back(tensors.back());
    }
    result = sample.op(tensors);
  }

  Tensor like_result(const Dense& x) const {
    return strided(x, result.dtype(), result.device(), draw);
  }

  std::vector<Tensor> gradients_of(const Tensor& y, GradOptions options) const {
    options.allow_unused = true;
    auto gradients = y.requires_grad() ? grad(y, leaves, options) : std::vector<Tensor>();
    gradients.resize(leaves.size());
    for (std::size_t index = 0; index < leaves.size(); ++index) {
      if (!gradients[index].defined()) gradients[index] = zeros_like(leaves[index]);
    }
    return gradients;
  }

  std::vector<Tensor> gradients(const Dense& weights) const {
    return gradients_of(result, {.gradient = like_result(weights)});
  }

  Draw& draw;
  std::vector<Tensor> tensors;
  std::vector<Tensor> leaves;
  Tensor result;
};

void check_first_derivatives(const Sample& sample, const Dense& weights,
                             const std::vector<Tensor>& gradients, Draw& draw) {
  auto gradient = gradients.begin();
  for (std::size_t input = 0; input < sample.inputs.size(); ++input) {
    if (!learns(sample.inputs[input])) continue;
    CAPTURE(input);
    REQUIRE(gradient->shape() == sample.inputs[input].shape);
    const Dense direction = draw.reals(gradient->shape());
    const auto objective = [&](double distance) {
      std::vector<Dense> inputs = sample.inputs;
      inputs[input] = moved(inputs[input], direction, distance);
      return dot(sample.definition(inputs).values, weights.values);
    };
    CHECK(dot(gradient->to_vector<double>(), direction.values) ==
          doctest::Approx((objective(nudge) - objective(-nudge)) / (2 * nudge)).epsilon(2e-6));
    ++gradient;
  }
}

// With g the gradients and v a direction: d(g . v)/dx is how g changes along v, and
// d(g . v)/dweights is how the result does.
void check_second_derivatives(const Sample& sample, const Dense& weights, Device device,
                              Draw& draw) {
  Run run(sample, sample.inputs, DType::Float64, device, draw);
  const Tensor weights_leaf = run.like_result(weights).requires_grad_();
  const auto first = run.gradients_of(run.result, {.gradient = weights_leaf, .create_graph = true});
  std::vector<Dense> ahead = sample.inputs;
  std::vector<Dense> behind = sample.inputs;
  Tensor along = zeros({}, {DType::Float64, device});
  auto gradient = first.begin();
  for (std::size_t input = 0; input < ahead.size(); ++input) {
    if (!learns(ahead[input])) continue;
    const Dense direction = draw.reals(ahead[input].shape);
    along = along + sum(*gradient++ * run.like_result(direction));
    ahead[input] = moved(ahead[input], direction, nudge);
    behind[input] = moved(behind[input], direction, -nudge);
  }
  run.leaves.push_back(weights_leaf);
  const auto second = run.gradients_of(along, {});

  const auto gradients_and_result = [&](Ref inputs) {
    const Run nudged(sample, inputs, DType::Float64, Device(), draw);
    std::vector<Tensor> all = nudged.gradients(weights);
    all.push_back(nudged.result);
    return all;
  };
  const auto after = gradients_and_result(ahead);
  const auto before = gradients_and_result(behind);
  for (std::size_t leaf = 0; leaf < second.size(); ++leaf) {
    CAPTURE(leaf);
    CHECK(matches(second[leaf], (after[leaf] - before[leaf]) / (2 * nudge), 2e-5));
  }
}

void check_sample(const Sample& sample, Device device, Draw& draw) {
  const Dense expected = sample.definition(sample.inputs);
  const Run exact(sample, sample.inputs, DType::Float64, device, draw);
  const Run single(sample, sample.inputs, DType::Float32, device, draw);
  REQUIRE(exact.result.shape() == expected.shape);
  CHECK(exact.result.device() == device);
  CHECK(exact.result.dtype() == expected.dtype);
  CHECK(single.result.dtype() == (learns(expected) ? DType::Float32 : expected.dtype));
  CHECK(near(exact.result, expected.values, 1e-10));
  CHECK(near(single.result, expected.values, 1e-4));
  if (!learns(expected) || exact.leaves.empty()) return;

  REQUIRE(exact.result.requires_grad());
  const Dense weights = draw.reals(expected.shape);
  const auto gradients = exact.gradients(weights);
  check_first_derivatives(sample, weights, gradients, draw);
  const auto rounded = single.gradients(weights);
  for (std::size_t leaf = 0; leaf < gradients.size(); ++leaf) {
    CAPTURE(leaf);
    CHECK(matches(rounded[leaf], gradients[leaf], 3e-4));
  }
  check_second_derivatives(sample, weights, device, draw);
}

}  // namespace

Int Draw::between(Int least, Int most) {
  return least + static_cast<Int>(bits_() % static_cast<std::uint64_t>(most - least + 1));
}

double Draw::real(double least, double most) {
  return static_cast<float>(least + (most - least) * 0x1p-53 * static_cast<double>(bits_() >> 11));
}

Shape Draw::nonempty_shape(int least_rank, int most_rank) {
  Shape sizes;
  for (Int rank = between(least_rank, most_rank); rank > 0; --rank) sizes.push_back(between(1, 4));
  if (!sizes.empty() && sizes.numel() < 20 && coin(0.3)) sizes[axis(sizes)] = between(5, 40);
  return sizes;
}

Shape Draw::shape(int least_rank, int most_rank) {
  Shape sizes = nonempty_shape(least_rank, most_rank);
  if (!sizes.empty() && coin(0.1)) sizes[axis(sizes)] = 0;
  return sizes;
}

Shape Draw::permutation(int rank) {
  Shape order;
  for (int axis = 0; axis < rank; ++axis) order.insert(static_cast<int>(between(0, axis)), axis);
  return order;
}

Shape Draw::smaller(const Shape& shape) {
  Shape sizes = shape;
  for (Int& size : sizes) size = coin(0.25) ? 1 : size;
  while (!sizes.empty() && coin(0.25)) sizes.erase(0);
  return sizes;
}

Dense Draw::reals(const Shape& shape, double least, double most) {
  return generate(shape, [&](At) { return real(least, most); });
}

Dense Draw::constants(const Shape& shape, double least, double most) {
  Dense values = reals(shape, least, most);
  values.constant = true;
  return values;
}

Dense Draw::indices(const Shape& shape, Int limit) {
  return typed(generate(shape, [&](At) { return between(0, limit - 1); }), DType::Int64);
}

Dense Draw::flags(const Shape& shape) { return typed(indices(shape, 2), DType::Bool); }

Tensor strided(const Dense& x, DType real, Device device, Draw& draw) {
  Shape strides = contiguous_strides(x.shape);
  Int offset = 0;
  if (draw.coin(0.6)) {
    Int stride = draw.between(1, 2);
    for (const Int axis : draw.permutation(x.shape.rank())) {
      strides[axis] = stride;
      stride *= std::max<Int>(x.shape[axis], 1) + draw.between(0, 1);
    }
    offset = draw.between(0, 3);
  }
  // The gaps hold a value that spoils any result that reads one.
  std::vector<double> memory(offset + extent_of(x.shape, strides), 1e6);
  for_each_position(x.shape, [&](At at) {
    Int address = offset;
    for (int axis = 0; axis < at.rank(); ++axis) address += at[axis] * strides[axis];
    memory[address] = x[at];
  });
  const Tensor flat = tensor(memory, {x.dtype == DType::Float64 ? real : x.dtype, device});
  return Tensor(flat.array().as_strided(x.shape, strides, offset));
}

void check_record(Device device, Sample (*record)(Draw&)) {
  const char* setting = std::getenv("SPOOL_OP_SAMPLES");
  const int usual = device.type() == DeviceType::Sim ? 4 : 16;
  const int samples = setting != nullptr ? std::stoi(setting) : usual;
  for (int seed = 0; seed < samples; ++seed) {
    Draw draw(seed);
    const Sample sample = record(draw);
    std::string shapes;
    for (const Dense& input : sample.inputs) shapes += " " + to_string(input.shape);
    INFO("seed ", seed, ", inputs", shapes);
    check_sample(sample, device, draw);
  }
}

}  // namespace spool::test
