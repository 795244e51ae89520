// Ops read 8-bit, 16-bit and int32 tensors as they are stored, without a widened copy.

#include "autograd/common.h"
#include "spool/spool.h"

namespace spool::test {
namespace {

struct NarrowCase {
  const char* name;
  std::function<Tensor(const Tensor&)> run;
  bool needs_floating = false;
};

const std::vector<NarrowCase>& get_cases() {
  using In = const Tensor&;
  static const std::vector<NarrowCase> cases = {
      {"max", [](In x) { return max(x); }},
      {"argmin", [](In x) { return argmin(x); }},
      {"max along the last axis", [](In x) { return max(x, 2).values; }},
      {"min along an outer axis", [](In x) { return min(x, 1).values; }},
      {"argmax along the last axis", [](In x) { return argmax(x, 2); }},
      {"sum", [](In x) { return sum(x, 1); }},
      {"any", [](In x) { return any(x, 2); }},
      {"less", [](In x) { return x < 3; }},
      {"where", [](In x) { return where(x < 3, x, x); }},
      {"cumsum along an outer axis", [](In x) { return cumsum(x, 1); }},
      {"cumsum along the last axis", [](In x) { return cumsum(x, 2); }},
      {"topk", [](In x) { return topk(x, 3, 2).indices; }},
      {"flip", [](In x) { return flip(x.flatten(), 0); }},
      {"roll", [](In x) { return roll(x, 5, 2); }},
      {"pad", [](In x) { return pad(x, {2, 2}, PadMode::Reflect); }},
      {"nearest interpolation", [](In x) { return interpolate(x, 1500); }},
      {"linear interpolation", [](In x) { return interpolate(x, 700, {Interpolation::Linear}); },
       true},
      {"adaptive pool", [](In x) { return adaptive_avg_pool1d(x, 100); }, true},
      {"adaptive pool of wide windows", [](In x) { return adaptive_avg_pool1d(x, 3); }, true},
      {"mean", [](In x) { return mean(x, 2); }, true}};
  return cases;
}

constexpr DType narrow_dtypes[] = {DType::UInt8, DType::Bool, DType::Float16, DType::BFloat16,
                                   DType::Int32};

DType get_wide_dtype(DType dtype) { return is_floating(dtype) ? DType::Float64 : DType::Int64; }

Tensor draw_narrow(const Shape& shape, DType dtype, Device device) {
  return randint(dtype == DType::UInt8 ? 0 : -100, 200, shape).to(dtype).to(device);
}

/// The most memory that `run` uses beyond its result.
std::size_t measure_temporary_bytes(Device device, const std::function<Tensor()>& run) {
  const std::size_t bytes_before = bytes_in_use(device);
  reset_peak_memory(device);
  const Tensor result = run();
  const std::size_t result_bytes = bytes_in_use(device) - bytes_before;
  return memory_stats(device).peak_in_use - bytes_before - result_bytes;
}

}  // namespace

TEST_ON_EACH_DEVICE("scatter_add on narrow dtypes rounds the wide sum once") {
  manual_seed(3);
  struct Problem {
    std::int64_t target_length, term_count, column_count;
  };
  // On a GPU: distinct, serial, binned, binned in parts, and sorted with two levels of carries.
  for (const Problem problem :
       {Problem{5, 1, 3}, {3, 12, 3}, {7, 300, 1}, {2, 9000, 1}, {3, 1100, 2}}) {
    for (const DType dtype : narrow_dtypes) {
      INFO(problem.term_count, " terms of ", to_string(dtype));
      const Tensor x = draw_narrow({problem.target_length, problem.column_count}, dtype, device);
      // Integers, whose sums are exact in float32 and finite in float16.
      const Tensor source =
          randint(-20, 25, {problem.term_count, problem.column_count}).to(dtype).to(device);
      const Tensor index = randint(0, problem.target_length, {problem.term_count, 1});
      auto sums = x.to_vector<double>();
      const auto terms = source.to_vector<double>();
      const auto rows = index.to_vector<std::int64_t>();
      for (std::int64_t term = 0; term < std::ssize(terms); ++term) {
        sums[rows[term / problem.column_count] * problem.column_count +
             term % problem.column_count] += terms[term];
      }
      const Tensor y = scatter_add(x, 0, index.to(device).expand(source.shape()), source);
      CHECK(y.dtype() == dtype);
      CHECK(y.to_vector<double>() ==
            tensor<double>(sums).to(DType::Int64).to(dtype).to_vector<double>());
    }
  }
}

TEST_ON_EACH_DEVICE("scatter_add makes no widened copy of its source") {
  constexpr std::int64_t term_count = 40000;
  const Tensor index = (arange(term_count) >= term_count / 2).to(DType::Int64).to(device);
  for (const DType dtype :
       {DType::UInt8, DType::Float16, DType::BFloat16, DType::Int32, DType::Float32}) {
    INFO(to_string(dtype));
    const Tensor x = zeros({2}, {dtype, device});
    const Tensor source = ones({term_count}, {dtype, device});
    CHECK(measure_temporary_bytes(device, [&] { return scatter_add(x, 0, index, source); }) <
          term_count);
  }
}

TEST_ON_EACH_DEVICE("the 16-bit gradient of max along an axis needs no wide accumulator") {
  manual_seed(4);
  for (const DType dtype : {DType::Float16, DType::BFloat16}) {
    const Tensor x = draw_narrow({8, 4000}, dtype, device).requires_grad_();
    const Tensor wide = x.detach().to(Device()).to(DType::Float64).requires_grad_();
    const Tensor loss = sum(max(x, 1).values);
    Tensor dx;
    CHECK(measure_temporary_bytes(device, [&] { return dx = grad(loss, {x})[0]; }) <
          x.numel() * sizeof(float));
    CHECK(dx.to_vector<double>() == grad(sum(max(wide, 1).values), {wide})[0].to_vector<double>());
  }
}

TEST_ON_EACH_DEVICE("ops on narrow dtypes give the wide result, without a widened copy") {
  manual_seed(1);
  for (const DType dtype : narrow_dtypes) {
    const Tensor x = draw_narrow({1, 8, 2100}, dtype, device);
    const Tensor wide = x.to(Device()).to(get_wide_dtype(dtype));
    for (const NarrowCase& narrow_case : get_cases()) {
      if (narrow_case.needs_floating && !is_floating(dtype)) continue;
      INFO(std::string(narrow_case.name), " of ", to_string(dtype));
      const std::size_t bytes_before = bytes_in_use(device);
      reset_peak_memory(device);
      const Tensor y = narrow_case.run(x);
      const std::size_t result_bytes = bytes_in_use(device) - bytes_before;
      const std::size_t peak_bytes = memory_stats(device).peak_in_use - bytes_before;
      CHECK(peak_bytes - result_bytes < 2 * x.numel() * size_of(dtype));
      const Tensor expected = narrow_case.run(wide).to(y.dtype()).to(DType::Float64);
      const double tolerance = is_floating(y.dtype()) ? 0.01 : 0;
      const Tensor actual = y.to(Device()).to(DType::Float64);
      CHECK(
          all((actual == expected) | (abs(actual - expected) <= tolerance * (abs(expected) + 1e-3)))
              .item<bool>());
    }
  }
}

TEST_ON_EACH_DEVICE("sorting a narrow dtype gives the order of the wide one") {
  manual_seed(2);
  for (const DType dtype : narrow_dtypes) {
    for (const std::int64_t length : {40, 300, 4200}) {
      const Tensor x = draw_narrow({1, length}, dtype, device);
      const bool descending = length != 300;
      const Tensor wide = x.to(Device()).to(get_wide_dtype(dtype));
      CHECK(matches(argsort(x, 1, descending), argsort(wide, 1, descending), 0));
    }
  }
}

TEST_ON_EACH_DEVICE("the first NaN of a long float16 row is its maximum") {
  const Tensor x = zeros({5000}, {DType::Float16, device});
  x.select(0, 10).fill_(INFINITY);
  x.select(0, 2000).fill_(NAN);
  x.select(0, 4999).fill_(NAN);
  CHECK(argmax(x).item<int>() == 2000);
}

}  // namespace spool::test
