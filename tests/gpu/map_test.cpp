#include "spool/kernels/map.h"

#include "gpu/cases.h"

namespace spool::test {
namespace {

using kernels::Formula;
using kernels::Map;

constexpr Formula all_formulas[] = {
#define SPOOL_X(name, arity, expression) Formula::name,
    SPOOL_FORMULAS(SPOOL_X)
#undef SPOOL_X
};

Shape some_axes_of(Cases& cases, Shape shape) {
  for (std::int64_t& size : shape) size = cases.coin() ? size : 1;
  return shape;
}

}  // namespace

TEST_ON_EACH_GPU("every formula agrees with the CPU's, special values too") {
  Cases cases(1);
  const Tensor specials = tensor<double>({NAN, -INFINITY, INFINITY, 0, 2, -1, 0.5});
  for (const Formula formula : all_formulas) {
    for (const DType dtype : {DType::Float32, DType::Float64, DType::Int64}) {
      if (dtype == DType::Int64 && !kernels::is_exact(formula)) continue;
      INFO(std::string(kernels::to_string(formula)), " in ", std::string(to_string(dtype)));
      Tensor inputs[4];
      for (Tensor& input : inputs) input = cases.values({51}, 3);
      if (dtype != DType::Int64) inputs[0].slice(0, 0, 7).copy_(specials);
      const auto run = [&](Device where) {
        Tensor in[4];
        for (int at = 0; at < 4; ++at) in[at] = inputs[at].to(dtype).to(where);
        Tensor out = zeros({51}, {dtype, where});
        kernels::map(formula, dtype, out.array(),
                     {in[0].array(), in[1].array(), in[2].array(), in[3].array()});
        return out;
      };
      CHECK(matches(run(device), run(Device()), tolerance_for(dtype)));
    }
  }
}

TEST_ON_EACH_GPU("programs with broadcasts and sums agree with float64 on any strides") {
  Cases cases(2);
  for (int round = 0; round < 150; ++round) {
    Shape domain;
    for (auto rank = cases.between(0, 3); rank > 0; --rank) domain.push_back(cases.between(1, 6));
    domain.push_back(cases.between(1, round % 10 == 0 ? 300 : 9) * (cases.coin() ? 4 : 1));
    if (round % 20 == 0) std::swap(domain[0], domain[domain.rank() - 1]);
    const Shape kept = some_axes_of(cases, domain);
    const Tensor a = cases.values(domain);
    const Tensor b = cases.values(some_axes_of(cases, domain));
    const DType dtype = round % 4 == 1 ? DType::Float64 : DType::Float32;
    INFO("domain ", domain, ", b ", b.shape(), ", kept ", kept);

    const Tensor x = cases.place(a, dtype, device);
    const Tensor y = cases.place(b, dtype, device);
    const Tensor sums[] = {cases.room(kept, dtype, device), cases.room(kept, dtype, device)};
    Map map(dtype);
    const auto first = map.load(x.array());
    const auto second = map.load(y.array());
    const auto product = map.apply(Formula::MulAdd, {first, second, map.load(0.25)});
    map.store(sums[0].array(), product);
    map.store(x.array(), map.apply(Formula::Sub, {map.apply(Formula::Relu, {product}), first}));
    map.store(sums[1].array(), second);
    map.launch();

    CHECK(matches(x, relu(a * b + 0.25) - a, tolerance_for(dtype)));
    CHECK(matches(sums[0], sum_to(a * b + 0.25, kept), tolerance_for(dtype)));
    CHECK(matches(sums[1], sum_to(b.expand(domain), kept), tolerance_for(dtype)));
  }
}

TEST_ON_EACH_GPU("casts between all dtypes agree with the CPU's") {
  const Tensor values = tensor<double>({0, 1, -1, 2.75, -2.75, 300, 70000, 1e-6, 1e30, NAN, 3});
  for (int from = 0; from < 8; ++from) {
    for (int to = 0; to < 8; ++to) {
      const Tensor source = values.to(static_cast<DType>(from));
      CHECK(matches(source.to(device).to(static_cast<DType>(to)), source.to(static_cast<DType>(to)),
                    0));
    }
  }
}

TEST_ON_EACH_GPU("long sums do not drift, and keep infinities") {
  const Tensor tenth = full({1, 1}, 0.1, {.device = device});
  const double exact = 400000 * double{0.1F};
  CHECK(near(sum(tenth.expand({1, 400000})), {exact}, 1e-7));
  CHECK(near(sum(tenth.expand({400000, 2}).contiguous(), 0), {exact, exact}, 1e-7));
  const Tensor x = ones({5000}, {.device = device});
  x.slice(0, 3, 4).fill_(INFINITY);
  CHECK(near(sum(x), {INFINITY}));
}

TEST_ON_EACH_GPU("a guarded launch changes nothing after a fault") {
  const Tensor x = ones({8}, {.device = device});
  const Tensor index = tensor<std::int64_t>({9}).to(device);
  synchronize();
  gather(x, 0, index);
  Map map(DType::Float32);
  map.store(x.array(), map.load(5));
  map.launch(/*guarded=*/true);
  CHECK_ERROR(ValueError, synchronize(), "index 9");
  CHECK(near(x, std::vector<double>(8, 1)));
}

}  // namespace spool::test
