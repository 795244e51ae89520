// The CNN of Greydanus and Kobak, "Scaling Down Deep Learning with MNIST-1D", by their recipe.

#include <fmt/core.h>

#include "common/command.h"
#include "common/training.h"

using namespace spool;

int main(int argc, char** argv) {
  std::string folder;
  std::int64_t runs = 1;
  std::int64_t epochs = 150;
  const std::vector<examples::Option> options = {
      {"folder", &folder, "Holds x_train.npy, y_train.npy, x_test.npy and y_test.npy", true},
      {"--runs", &runs, "Trains with this many seeds, from --seed on"},
      {"--epochs", &epochs, "Of 40 steps each"}};

  return examples::run(argc, argv, "Trains a CNN on MNIST-1D.", options, [&](Device device) {
    const auto read = [&](const std::string& part) {
      return io::Dataset(io::read_npy(folder + "/x_" + part + ".npy").unsqueeze(1).to(device),
                         io::read_npy(folder + "/y_" + part + ".npy").to(device));
    };
    const io::Dataset train = read("train");
    const io::Dataset test = read("test");

    const std::uint64_t first_seed = generator().peek().seed;
    double total = 0;
    for (std::int64_t run = 0; run < runs; ++run) {
      manual_seed(first_seed + run);
      const nn::Sequential model(nn::Conv1d(1, 25, 5, {.stride = 2, .padding = 1}), nn::ReLU(),
                                 nn::Conv1d(25, 25, 3, {.stride = 2, .padding = 1}), nn::ReLU(),
                                 nn::Conv1d(25, 25, 3, {.stride = 2, .padding = 1}), nn::ReLU(),
                                 nn::Flatten(), nn::Linear(125, 10));
      model.to(device);
      optim::Adam adam(model, {.lr = 1e-2});
      io::Loader loader(train, {.batch_size = 100});
      const examples::Progress clock(epochs);
      while (loader.epoch() < epochs) examples::train_epoch(model, adam, loader);

      const double accuracy = examples::evaluate(model, test, device).accuracy;
      fmt::print("Seed {}: {:.1f}% in {:.2f} s\n", first_seed + run, accuracy, clock.seconds());
      total += accuracy;
    }
    fmt::print("Test accuracy: {:.1f}%\n", total / static_cast<double>(runs));
  });
}
