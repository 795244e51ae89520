// Each tile, split, layout and precision of the GEMM kernels, whichever the default would choose.

#include "cuda/gemm/config.h"
#include "cuda/product.h"
#include "gpu/cases.h"
#include "gpu/gemm_configs.h"
#include "spool/queue.h"

namespace spool::test {

constinit Kernel configured_matmul_kernel{.name = "configured_matmul"};

namespace {

using enum gpu::GemmMethod;

constexpr gpu::GemmConfig configs[] = {
    {Latency, 16, 8, 2, 256},     {Latency, 16, 8, 16, 256},    {Latency, 16, 32, 4, 48},
    {Latency, 16, 32, 16, 256},   {Latency, 32, 32, 2, 256},    {Latency, 32, 32, 8, 256},
    {Throughput, 128, 32, 8, 32}, {Throughput, 128, 64, 8, 96}, {Throughput, 128, 128, 8, 256},
    {Tiled, 128, 64, 8, 64},      {Warpgroup, 128, 32, 8, 256}, {Warpgroup, 128, 64, 8, 32},
    {Warpgroup, 128, 128, 8, 128}};

struct MatmulCase {
  gpu::GemmConfig config;
  std::int64_t m, n, k;
  bool a_along_k, b_along_k;
  bool has_row_sums;
  DType storage = DType::Float32;  ///< Each operand that may have this type does so by chance.
};

void check_matmul(Cases& cases, Device device, const MatmulCase& test) {
  const auto& [method, tile_m, tile_n, warp_count, k_per_split] = test.config;
  INFO(to_string(device), ": tile ", tile_m, " x ", tile_n, ", ", warp_count, " warps, ", test.m,
       " x ", test.k, " x ", test.n);
  const auto choose_dtype = [&] { return cases.coin() ? test.storage : DType::Float32; };
  const auto upload = [&](const Tensor& values, bool is_row_major) {
    const Tensor converted = values.to(choose_dtype()).to(device);
    return is_row_major ? converted : converted.transpose(0, 1).contiguous().transpose(0, 1);
  };
  const Tensor a = cases.values({test.m, test.k});
  const Tensor b = cases.values({test.k, test.n});
  const Tensor bias = cases.values({test.n});
  const Tensor addend = cases.values({test.m, test.n});
  const Tensor gate = cases.values({test.m, test.n});
  const Tensor inputs[] = {upload(a, test.a_along_k), upload(b, !test.b_along_k),
                           test.has_row_sums ? Tensor() : bias.to(DType::Float32).to(device),
                           upload(addend, true), upload(gate, true)};
  const Tensor c = zeros({test.m, test.n}, {choose_dtype(), device});
  const Tensor row_sums = zeros({test.m}, {.device = device});

  std::vector<const Array*> input_arrays;
  for (const Tensor& input : inputs) input_arrays.push_back(&array_of(input));
  const Array* outputs[] = {&c.array(), &row_sums.array()};
  const ConfiguredMatmul attributes{
      1, static_cast<std::int64_t>(method), tile_m, tile_n, warp_count, k_per_split};
  submit({&configured_matmul_kernel, input_arrays, std::span(outputs, test.has_row_sums ? 2 : 1),
          std::as_bytes(std::span(&attributes, 1))});

  const Tensor sums = matmul(a, b) + addend + bias * (test.has_row_sums ? 0 : 1);
  CHECK(matches(c, where(gate > 0, relu(sums), 0), c.dtype() == DType::Float32 ? 1e-5 : 4e-3));
  if (test.has_row_sums) CHECK(matches(row_sums, sum(a, {1})));
}

}  // namespace

TEST_ON_EACH_GPU("every GEMM configuration agrees with float64 at every precision") {
  Cases cases(1);
  for (const auto& [precision, storage] : {std::pair(Precision::Float32, DType::Float32),
                                           {Precision::Tf32, DType::Float32},
                                           {Precision::BFloat16, DType::BFloat16},
                                           {Precision::Float16, DType::Float16}}) {
    const Autocast autocast(precision);
    cases.coarse = precision != Precision::Float32;
    for (const gpu::GemmConfig& config : configs) {
      const std::int64_t max_size = config.tile_m + 24;
      check_matmul(cases, device,
                   {config, cases.between(2, max_size), cases.between(2, max_size),
                    cases.between(100, 200), cases.coin(), cases.coin(), cases.coin(),
                    config.method == Tiled ? DType::Float32 : storage});
    }
  }
}

TEST_ON_EACH_GPU("the throughput kernel agrees with float64 for each choice of 16-byte loads") {
  Cases cases(2);
  for (int round = 0; round < 8; ++round) {
    check_matmul(cases, device,
                 {{round % 2 == 0 ? Throughput : Warpgroup, 128, 128, 8, 256},
                  132,
                  140,
                  4 * cases.between(1, 45),
                  (round & 2) != 0,
                  (round & 4) != 0,
                  cases.coin()});
  }
}

TEST_ON_EACH_GPU("the vendor contender takes 16-bit operands, with Spool's epilogue") {
  Cases cases(3);
  cases.coarse = true;
  const Tensor x = cases.values({2, 8, 16});
  const Tensor w = cases.values({8, 8, 3});
  const Tensor bias = cases.values({16});
  for (const auto& [precision, narrow] :
       {std::pair(Precision::BFloat16, DType::BFloat16), {Precision::Float16, DType::Float16}}) {
    const ProductScope mode({precision, Contender::Vendor});
    const auto upload = [&, dtype = narrow](const Tensor& t) { return t.to(dtype).to(device); };
    const Tensor rows = x.reshape({16, 16});
    for (const DType dtype : {DType::Float32, narrow}) {
      const Tensor y = zeros({16, 16}, {dtype, device});
      kernels::matmul(y.array(), upload(rows).array(), upload(rows).array().transpose(0, 1),
                      bias.to(DType::Float32).to(device).array());
      CHECK(matches(y, linear(rows, rows, bias), dtype == narrow ? 1e-2 : 1e-5));
    }
    const Tensor y = zeros({2, 8, 14}, {narrow, device});
    kernels::Convolution convolution;
    convolution.window.axes[2].size = 3;
    kernels::conv(y.array(), upload(x).array(), upload(w).array(), {}, convolution);
    CHECK(matches(y, conv1d(x, w), 1e-2));
  }
}

// The simulator would take minutes to run products of this size, so this checks the plan alone.
TEST_CASE("large 16-bit products go to the vendor, and share the casts of their factors") {
  const auto make_matrix = [](int slot, std::int64_t size, bool is_transposed = false) {
    return Operand{.slot = slot,
                   .device = Device(DeviceType::Sim),
                   .shape = {size, size},
                   .strides = is_transposed ? Shape{1, size} : Shape{size, 1}};
  };
  const auto make_matmul = [](const Operand& c, const Operand& a, const Operand& b,
                              Precision type) {
    return Launch{.kernel = &kernels::matmul_kernel,
                  .inputs = {a, b, {}, {}, {}},
                  .outputs = {c},
                  .products = {type}};
  };
  const auto is_large = [&](std::int64_t size, Precision precision) {
    return gpu::is_large_product(
        make_matmul(make_matrix(2, size), make_matrix(0, size), make_matrix(1, size), precision));
  };
  CHECK(is_large(2048, Precision::Tf32));
  CHECK_FALSE(is_large(1024, Precision::Tf32));
  CHECK_FALSE(is_large(2048, Precision::Float32));

  const Operand x = make_matrix(0, 2048), w = make_matrix(1, 2048), y = make_matrix(2, 2048);
  Graph graph{.launches = {make_matmul(y, x, make_matrix(1, 2048, true), Precision::BFloat16),
                           make_matmul(x, y, w, Precision::BFloat16),
                           make_matmul(y, x, w, Precision::BFloat16)},
              .slots = std::vector<Slot>(3)};
  gpu::cast_vendor_factors(graph);
  std::string steps;
  for (const Launch& launch : graph.launches) {
    steps += std::to_string(launch.outputs[0].slot) + "=";
    for (const Operand& input : launch.inputs) {
      if (input.present()) steps += std::to_string(input.slot);
    }
    steps += " ";
    if (launch.kernel == &kernels::matmul_kernel) CHECK(launch.inputs[1].dtype == DType::BFloat16);
  }
  CHECK(steps == "3=0 4=1 2=34 5=2 0=54 6=0 2=64 ");  // x is cast again after it is written.
}

}  // namespace spool::test
