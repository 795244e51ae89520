#pragma once

// Seeded operands in awkward layouts. Each test makes the same call on a GPU and, in float64, on
// the CPU, whose kernels share no code with the GPU's but the formulas.

#include <algorithm>
#include <numeric>
#include <random>

#include "spool/autocast.h"
#include "spool/ops.h"
#include "support/devices.h"
#include "support/expect.h"

#define SPOOL_TEST_ON_GPUS(title, body)        \
  static void body(::spool::Device device);    \
  SPOOL_TEST_ON(Sim, title " [sim:0]", body)   \
  SPOOL_TEST_ON(Cuda, title " [cuda:0]", body) \
  static void body(::spool::Device device)

#define TEST_ON_EACH_GPU(title) SPOOL_TEST_ON_GPUS(title, DOCTEST_ANONYMOUS(on_each_gpu_))

namespace spool::test {

class Cases {
 public:
  explicit Cases(unsigned seed) : engine_(seed) {}

  std::int64_t between(std::int64_t least, std::int64_t most) {
    return least + static_cast<std::int64_t>(engine_() % (most - least + 1));
  }
  bool coin() { return between(0, 1) == 0; }

  /// float64 on the CPU, in (-scale, scale), and exact in float32 too.
  Tensor values(const Shape& shape, double scale = 1) {
    std::vector<float> numbers(shape.numel());
    std::uniform_real_distribution<double> uniform(-scale, scale);
    for (float& number : numbers) number = static_cast<float>(uniform(engine_));
    for (float& number : numbers) number = coarse ? std::round(number * 128) / 128 : number;
    return tensor(numbers, shape).to(DType::Float64);
  }

  /// An unwritten tensor: row-major, or else with its axes in any order, gaps and an offset.
  Tensor room(const Shape& shape, DType dtype, Device device) {
    Shape order = Shape::filled(shape.rank(), 0);
    std::iota(order.begin(), order.end(), 0);
    const bool plain = keep_dense || coin();
    if (!plain && coin()) std::shuffle(order.begin(), order.end(), engine_);
    Shape strides = shape;
    std::int64_t extent = plain || coin() ? 1 : 2;
    for (int at = shape.rank() - 1; at >= 0; --at) {
      strides[order[at]] = extent;
      extent *= shape[order[at]] + (plain ? 0 : between(0, 1));
    }
    const std::int64_t offset = plain ? 0 : between(0, 4);
    return Tensor(
        full({extent + offset}, 77, {dtype, device}).array().as_strided(shape, strides, offset));
  }

  /// A copy of `source`, in such a layout. An undefined tensor stays undefined.
  Tensor place(const Tensor& source, DType dtype, Device device) {
    if (!source.defined()) return {};
    return room(source.shape(), dtype, device).copy_(source.to(dtype));
  }

  bool coarse = false;      ///< Makes values below 1 exact in bfloat16.
  bool keep_dense = false;  ///< Makes every layout row-major, as vendor libraries need.

 private:
  std::mt19937 engine_;
};

inline const Array& array_of(const Tensor& tensor) {
  static const Array absent;
  return tensor.defined() ? tensor.array() : absent;
}

inline double tolerance_for(DType dtype) { return dtype == DType::Float64 ? 1e-12 : 1e-5; }

}  // namespace spool::test
