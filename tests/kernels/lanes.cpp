#include <doctest/doctest.h>

#include <cstdlib>
#include <string>

#include "cpu/simd/product.h"

// An emulator that lacked an instruction set would otherwise pass every test with narrower code.
TEST_CASE("vectors hold as many floats as SPOOL_TEST_LANES says" *
          doctest::skip(std::getenv("SPOOL_TEST_LANES") == nullptr)) {
  const char* lanes = std::getenv("SPOOL_TEST_LANES");
  REQUIRE(lanes != nullptr);
  CHECK(spool::cpu::product_loops<float>().lanes == std::stoi(lanes));
}
