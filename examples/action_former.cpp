// An ActionFormer-style block that marks the moments of an action in videos of differing lengths.

#include "models/action_former.h"

#include "common/command.h"
#include "common/training.h"

using namespace spool;

int main(int argc, char** argv) {
  std::int64_t steps = 200;
  const std::vector<examples::Option> options = {{"--steps", &steps, "Of training"}};
  return examples::run(argc, argv, "Finds actions in videos.", options, [&](Device device) {
    const examples::ActionFormer model(8, 16, 1);
    model.to(device);

    // Channel 0 holds the truth, and the others are noisy features that rise with it.
    const auto make_video = [](std::int64_t index) {
      const Tensor time = arange(16 + index % 25);
      const Tensor active = (abs(time - randint(4, 12, {1})) < 4).to(DType::Float32).unsqueeze(0);
      return io::Sample{cat({active, 0.7 * active + randn({8, time.size(0)})})};
    };
    io::Loader loader({16 * steps, make_video},
                      {.batch_size = 16, .shuffle = true, .device = device});

    examples::fit(model, steps, 1e-2, [&] {
      const io::Batch batch = *loader.next();
      const Tensor scores = model(batch.x.slice(1, 1, 9), batch.lengths).squeeze(2);
      const Tensor losses =
          sigmoid_focal_loss(scores, batch.x.select(1, 0), {.reduction = Reduction::None});
      const Tensor real = arange(scores.size(1), {.device = device}) < batch.lengths.unsqueeze(1);
      return sum(where(real, losses, 0)) / sum(batch.lengths);
    });
  });
}
