// A strided transformer with a refiner. It finds the depth of joints from how they move in the
// picture while their body turns.

#include "models/strided_transformer.h"

#include "common/command.h"
#include "common/training.h"

using namespace spool;

int main(int argc, char** argv) {
  std::int64_t steps = 300;
  const std::vector<examples::Option> options = {{"--steps", &steps, "Of training"}};
  return examples::run(argc, argv, "Lifts 2-D poses to 3-D.", options, [&](Device device) {
    constexpr std::int64_t batch = 64, joints = 5;
    const TensorOptions here{.device = device};
    const examples::PoseLifter model(joints, 32, 0.05);
    model.to(device);

    const Tensor angle = 0.1 * (arange(9, here).reshape({9, 1}) - 4);
    examples::fit(model, steps, 5e-3, [&] {
      const std::vector<Tensor> xyz = randn({batch, 3, joints}, here).split(1, 1);
      const Tensor across = xyz[0] * cos(angle) + xyz[2] * sin(angle);
      const Tensor frames = cat({across, xyz[1].expand(across.shape())}, 2);
      return smooth_l1_loss(model(frames), cat(xyz, 1).flatten(1));
    });
  });
}
