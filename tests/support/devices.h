#pragma once

// Runs a test on every type of device:
//
//   TEST_ON_EACH_DEVICE("relu keeps NaN") {
//     const Tensor x = tensor({NAN}, {.device = device});
//   }
//
// That makes the cases "... [cpu]", "... [sim:0]" and "... [cuda:0]". One whose device the program
// does not have is reported as skipped.

#include <doctest/doctest.h>

#include "spool/runtime.h"

namespace spool::test {

inline bool has(DeviceType type) { return device_count(type) > 0; }

}  // namespace spool::test

#define SPOOL_TEST_ON(type, title, body)                                            \
  TEST_CASE(title* doctest::skip(!::spool::test::has(::spool::DeviceType::type))) { \
    body(::spool::Device(::spool::DeviceType::type));                               \
  }

#define SPOOL_TEST_ON_EACH(title, body)        \
  static void body(::spool::Device device);    \
  SPOOL_TEST_ON(Cpu, title " [cpu]", body)     \
  SPOOL_TEST_ON(Sim, title " [sim:0]", body)   \
  SPOOL_TEST_ON(Cuda, title " [cuda:0]", body) \
  static void body(::spool::Device device)

#define TEST_ON_EACH_DEVICE(title) SPOOL_TEST_ON_EACH(title, DOCTEST_ANONYMOUS(on_each_device_))
