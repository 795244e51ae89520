// A channel-separated 3-D network learns which way stripes move. It is then fine-tuned to tell
// their speed as well, with a new head and a frozen stem.

#include "models/csn.h"

#include "common/command.h"
#include "common/training.h"

using namespace spool;

int main(int argc, char** argv) {
  std::int64_t steps = 100;
  const std::vector<examples::Option> options = {{"--steps", &steps, "Of training"}};
  return examples::run(argc, argv, "Fine-tunes a video model.", options, [&](Device device) {
    constexpr std::int64_t batch = 16, size = 6;
    const TensorOptions here{.device = device};
    examples::Csn model(8, 2);
    model.to(device);

    const Tensor position = arange(size, here);
    const auto loss_of = [&](std::int64_t classes) {
      const Tensor labels = randint(0, classes, {batch}, here);
      const Tensor speed =
          (labels - 0.5 * static_cast<double>(classes - 1)).reshape({batch, 1, 1, 1, 1});
      const Tensor phase = 6.28 * rand({batch, 1, 1, 1, 1}, here);
      const Tensor stripes = sin(position - speed * position.reshape({size, 1, 1}) + phase);
      const Tensor clips = stripes + 0.3 * randn({batch, 1, size, size, size}, here);
      return cross_entropy(model(clips), labels);
    };
    examples::fit(model, steps, 1e-2, [&] { return loss_of(2); });

    model.head = nn::Linear(8, 4);
    model.to(device);  // The new head starts on the CPU. Without this line, an error names it.
    model.freeze({"stem"});
    examples::fit(model, steps, 1e-2, [&] { return loss_of(4); });
  });
}
