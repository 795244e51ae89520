// An HRNet block that draws heat maps for a bright and a dark joint in a noisy image.

#include "models/hrnet.h"

#include "common/command.h"
#include "common/training.h"

using namespace spool;

int main(int argc, char** argv) {
  std::int64_t steps = 150;
  const std::vector<examples::Option> options = {{"--steps", &steps, "Of training"}};
  return examples::run(argc, argv, "Trains a joint finder.", options, [&](Device device) {
    constexpr std::int64_t batch = 8, size = 16;
    const TensorOptions here{.device = device};
    const examples::HrNet model(8, 2);
    model.to(device);

    const Tensor pixel = arange(size, here);
    examples::fit(model, steps, 1e-2, [&] {
      const Tensor row = size * rand({batch, 2, 1, 1}, here);
      const Tensor column = size * rand({batch, 2, 1, 1}, here);
      const Tensor heat = exp((square(pixel.unsqueeze(1) - row) + square(pixel - column)) / -6);
      const Tensor images = heat.slice(1, 0, 1) - heat.slice(1, 1, 2);
      return mse_loss(model(images + 0.2 * randn_like(images)), heat);
    });
  });
}
