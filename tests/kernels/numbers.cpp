#include <doctest/doctest.h>

#include <cmath>

#include "kernels/arrays.h"
#include "spool/kernels/convert.h"
#include "spool/kernels/random.h"

namespace spool::testing {
namespace {

TEST_CASE("Philox gives its authors' answer for a zero key and counter") {
  const kernels::PhiloxBlock block = kernels::philox(0, 0, 0);
  CHECK(block.words[0] == 0x6627e8d5U);
  CHECK(block.words[1] == 0xe169c58dU);
  CHECK(block.words[2] == 0xbc57ac4cU);
  CHECK(block.words[3] == 0x9b00dbd8U);
}

TEST_CASE("the kernel's samples are those of Philox, across a carry in the counter") {
  constexpr std::uint64_t seed = 0xfedcba9876543210U, stream = 0x123456789U;
  constexpr std::int64_t first = (std::int64_t{1} << 34) - 300;
  for (const auto distribution : {kernels::Distribution::Uniform, kernels::Distribution::Normal}) {
    const Array drawn = Array::empty({600}, DType::Float32, {});
    kernels::random(distribution, drawn, {seed, stream}, first);
    Values expected(600);
    for (int at = 0; at < 600; at += 4) {
      kernels::sample(distribution, kernels::philox(seed, stream, (first + at) / 4), &expected[at]);
    }
    CHECK(error_between(values_of(drawn), expected) < 1e-6);
  }
}

TEST_CASE("a shard draws the numbers that the whole has in its place, on any number of threads") {
  const Array whole = Array::empty({9000}, DType::Float32, {});
  const Array shard = Array::empty({5001}, DType::Float32, {});
  kernels::random(kernels::Distribution::Normal, whole, {7, 3});
  const Threads threads(3);
  kernels::random(kernels::Distribution::Normal, shard, {7, 3}, 1003);
  CHECK(values_of(shard) == values_of(whole.slice(0, 1003, 6004)));
}

TEST_CASE("every finite float16 has its defined value, and a tie rounds to even") {
  const auto value_of = [](int bits) {
    const int exponent = bits >> 10;
    return std::ldexp(static_cast<float>((bits & 1023) + (exponent > 0 ? 1024 : 0)),
                      std::max(exponent, 1) - 25);
  };
  int wrong = 0;
  for (int bits = 0; bits < 0x7c00; ++bits) {
    const float halfway = (value_of(bits) + value_of(bits + 1)) / 2;
    const bool right = kernels::Half{static_cast<std::uint16_t>(bits)}.widen() == value_of(bits) &&
                       kernels::Half::from(value_of(bits)).bits == bits &&
                       kernels::Half::from(halfway).bits == bits + bits % 2;
    wrong += right ? 0 : 1;
  }
  CHECK(wrong == 0);
}

}  // namespace
}  // namespace spool::testing
