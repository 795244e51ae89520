#pragma once

// One record tests an op on every device:
//
//   OP_RECORD("exp") {
//     return {{draw.reals(draw.shape())},
//             [](In x) { return exp(x[0]); },
//             [](Ref x) { return generate(x[0].shape, [&](At at) { return std::exp(x[0][at]); });
//             }};
//   }
//
// Each sample gets random strides. Its result must match the float64 definition, its gradients that
// definition's finite differences, its second derivatives the differences of its gradients, and its
// float32 run the float64 one.

#include <random>

#include "dense.h"
#include "spool/generator.h"
#include "spool/ops.h"
#include "support/devices.h"
#include "support/expect.h"

namespace spool::test {

using In = const std::vector<Tensor>&;
using Ref = const std::vector<Dense>&;
using At = const Position&;

struct Sample {
  std::vector<Dense> inputs;
  std::function<Tensor(In)> op;
  std::function<Dense(Ref)> definition;
};

/// Seeded random choices.
class Draw {
 public:
  explicit Draw(std::uint64_t seed) : bits_(seed) {}

  /// Both ends are included.
  Int between(Int least, Int most);
  bool coin(double chance = 0.5) { return real(0, 1) < chance; }

  /// A number that float32 holds exactly.
  double real(double least, double most);

  /// From 1 to `most`, and now and then 0.
  Int size_or_zero(Int most) { return coin(0.07) ? 0 : between(1, most); }
  Shape shape(int least_rank = 0, int most_rank = 4);
  Shape nonempty_shape(int least_rank = 0, int most_rank = 4);
  int axis(const Shape& shape) { return static_cast<int>(between(0, shape.rank() - 1)); }

  /// The axis, or its equivalent from the end.
  int spelled(int axis, const Shape& shape) { return coin() ? axis : axis - shape.rank(); }
  Shape permutation(int rank);

  /// A shape that broadcasts to this one.
  Shape smaller(const Shape& shape);

  Dense reals(const Shape& shape, double least = -2, double most = 2);
  Dense constants(const Shape& shape, double least = -2, double most = 2);
  Dense indices(const Shape& shape, Int limit);
  Dense flags(const Shape& shape);

 private:
  std::mt19937_64 bits_;
};

/// A tensor with these values, and random strides and offset.
Tensor strided(const Dense& x, DType real, Device device, Draw& draw);

void check_record(Device device, Sample (*record)(Draw&));

}  // namespace spool::test

#define SPOOL_OP_RECORD(title, record)                                               \
  static ::spool::test::Sample record(::spool::test::Draw&);                         \
  TEST_ON_EACH_DEVICE("op: " title) { ::spool::test::check_record(device, record); } \
  static ::spool::test::Sample record(::spool::test::Draw& draw)

#define OP_RECORD(title) SPOOL_OP_RECORD(title, DOCTEST_ANONYMOUS(op_record_))
