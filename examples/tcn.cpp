// A TCN on the adding problem: sum the two marked values of a long random sequence.

#include "models/tcn.h"

#include "common/command.h"
#include "common/training.h"

using namespace spool;

int main(int argc, char** argv) {
  std::int64_t steps = 600;
  const std::vector<examples::Option> options = {{"--steps", &steps, "Of training"}};
  return examples::run(argc, argv, "Trains a TCN.", options, [&](Device device) {
    constexpr std::int64_t batch = 32, length = 64;
    const TensorOptions here{.device = device};
    const examples::Tcn model(2, 24, 4, 5, 0);
    model.to(device);

    examples::fit(model, steps, 5e-3, [&] {
      const Tensor values = rand({batch, length}, here);
      const Tensor time = arange(length, here);
      const Tensor marks = ((time == randint(0, length / 2, {batch, 1}, here)) |
                            (time == randint(length / 2, length, {batch, 1}, here)))
                               .to(DType::Float32);
      return mse_loss(model(stack({values, marks}, 1)), sum(values * marks, 1, true));
    });
  });
}
