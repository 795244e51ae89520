// An MLP with 256, 128 and 100 hidden units on Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017).

#include <fmt/core.h>

#include "common/command.h"
#include "common/training.h"

using namespace spool;

int main(int argc, char** argv) {
  std::string folder = "/usr/share/datasets/fashion-mnist";
  std::int64_t epochs = 10;
  const std::vector<examples::Option> options = {
      {"folder", &folder, "Holds the gzipped IDX files, as from Debian's dataset-fashion-mnist"},
      {"--epochs", &epochs, "Passes over the training images"}};

  return examples::run(argc, argv, "Trains an MLP on Fashion-MNIST.", options, [&](Device device) {
    const auto read = [&](const std::string& part) {
      const Tensor images = io::read_idx(folder + "/" + part + "-images-idx3-ubyte.gz");
      const Tensor labels = io::read_idx(folder + "/" + part + "-labels-idx1-ubyte.gz");
      return io::Dataset(images.to(device).flatten(1).to(DType::Float32) / 255,
                         labels.to(device).to(DType::Int64));
    };
    io::Loader loader(read("train"), {.batch_size = 128, .shuffle = true});
    const io::Dataset test = read("t10k");

    const nn::Sequential model(nn::Linear(784, 256), nn::ReLU(), nn::Linear(256, 128), nn::ReLU(),
                               nn::Linear(128, 100), nn::ReLU(), nn::Linear(100, 10));
    model.to(device);
    optim::Adam adam(model, {.lr = 1e-3});
    examples::Progress progress(epochs);
    while (loader.epoch() < epochs) {
      const double loss = examples::train_epoch(model, adam, loader);
      progress.show(loader.epoch(), loss);
    }
    fmt::print("Test accuracy: {:.1f}%\n", examples::evaluate(model, test, device).accuracy);
  });
}
