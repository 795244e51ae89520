#include "gpu/cases.h"
#include "spool/generator.h"

namespace spool::test {

TEST_ON_EACH_GPU("dropout and randint draw the CPU's numbers, with new arguments on each run") {
  for (int round = 0; round < 8; ++round) {
    const Shape shape = {round < 4 ? 1003 : round};
    const auto draw = [&](Device target_device) {
      manual_seed(round);
      const TensorOptions options{.device = target_device};
      return std::vector{dropout(ones(shape, options), round / 7.0),
                         randint(-round, 5 + 5000 * round, shape, options),
                         randint(0, 9, shape, {DType::Float32, target_device})};
    };
    const std::vector<Tensor> actual = draw(device);
    const std::vector<Tensor> expected = draw(Device());
    for (std::size_t i = 0; i < expected.size(); ++i) {
      INFO("round ", round, ", result ", i);
      CHECK(actual[i].dtype() == expected[i].dtype());
      CHECK(actual[i].to_vector<double>() == expected[i].to_vector<double>());
    }
  }
}

}  // namespace spool::test
