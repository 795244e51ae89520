// An SSD head that finds a small or a large square in a noisy image.

#include "models/ssd.h"

#include "common/command.h"
#include "common/training.h"

using namespace spool;

int main(int argc, char** argv) {
  std::int64_t steps = 200;
  const std::vector<examples::Option> options = {{"--steps", &steps, "Of training"}};
  return examples::run(argc, argv, "Trains a detector.", options, [&](Device device) {
    constexpr std::int64_t batch = 16, size = 16;
    const TensorOptions here{.device = device};
    const examples::Ssd model(8, 2, 1);
    model.to(device);

    const Tensor pixel = arange(size, here) + 0.5;
    examples::fit(model, steps, 1e-2, [&] {
      // A square belongs to the cell that holds its centre, on the map whose cells have its size.
      const Tensor large = randint(0, 2, {batch, 1}, here);
      const Tensor side = 4 + 4 * large;
      const Tensor centre = 2 + 12 * rand({batch, 2}, here);
      const Tensor cell = floor(centre / side);
      const Tensor anchor = 16 * large + cell.slice(1, 0, 1) * (size / side) + cell.slice(1, 1, 2);
      const Tensor matched = arange(20, here) == anchor;
      const Tensor box = cat({centre / side - cell - 0.5, zeros({batch, 2}, here)}, 1);

      const Tensor inside = abs(pixel - centre.unsqueeze(2)) < side.unsqueeze(2) / 2;
      const Tensor square = inside.select(1, 0).unsqueeze(2) & inside.select(1, 1).unsqueeze(1);
      const Tensor found = model(square.unsqueeze(1) + 0.2 * randn({batch, 1, size, size}, here));

      const Tensor found_box = sum(found.slice(2, 0, 4) * matched.unsqueeze(2), 1);
      return smooth_l1_loss(found_box, box) +
             cross_entropy(found.slice(2, 4, 6).transpose(1, 2), matched.to(DType::Int64));
    });
  });
}
