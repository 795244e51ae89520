#include "common/reference.h"

namespace spool::test {
namespace {

struct BufferHolder : nn::Layer<BufferHolder> {
  explicit BufferHolder(const Tensor& initial) : values(buffer("values", initial)) {}
  nn::Buffer values;
};

}  // namespace

TEST_ON_EACH_DEVICE("EMA follows its definition for infinite and extreme values") {
  constexpr double inf = INFINITY;
  const std::vector<double> before = {-inf, inf, -inf, 1, inf, -3e38, 0.1, 2};
  const std::vector<double> after = {-inf, inf, 1, inf, -inf, 3e38, 0.1, 4};
  for (const DType dtype : {DType::Float32, DType::Float64}) {
    for (const double decay : {0.9, 0.25, 0.0}) {
      CAPTURE(decay);
      const BufferHolder model(tensor(before, {dtype, device}));
      optim::EMA ema(model, decay);
      model.values().copy_(tensor(after));
      ema.update();
      ema.swap();
      std::vector<double> expected = after;
      for (std::size_t index = 0; decay > 0 && index < expected.size(); ++index) {
        expected[index] = decay * before[index] + (1 - decay) * after[index];
      }
      CHECK(near(model.values(), expected));
      CHECK(model.values().to_vector<float>()[6] == 0.1F);
    }
  }
}

}  // namespace spool::test
