// An FCN on any UCR data set, by the recipe of Ismail Fawaz et al., "Deep learning for time series
// classification: a review" (2019). Stop it with Ctrl-C; the same command resumes it.

#include "models/fcn.h"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <filesystem>

#include "common/command.h"
#include "common/plot.h"
#include "common/training.h"

using namespace spool;

namespace {

std::atomic<bool> interrupted = false;

void copy_weights(const nn::Module& source, const nn::Module& target) {
  const NoGrad no_grad;
  for (const auto& [name, tensor] : source.state_dict()) target.get_tensor(name).copy_(tensor);
}

}  // namespace

int main(int argc, char** argv) {
  std::string train_path;
  std::string test_path;
  std::string out;
  std::int64_t epochs = 2000;
  const std::vector<examples::Option> options = {
      {"train", &train_path, "A .ts file, or a table with the label first", true},
      {"test", &test_path, "Likewise", true},
      {"--out", &out, "The folder for the checkpoint and loss.svg; by default named after train"},
      {"--epochs", &epochs, "In all, counting those of earlier runs"}};

  return examples::run(argc, argv, "Trains an FCN on a UCR data set.", options, [&](Device device) {
    const io::Series train = io::read_series(train_path);
    const io::Series test = io::read_series(test_path, {.classes = train.classes});
    const std::string name = std::filesystem::path(train_path).stem();
    if (out.empty()) out = "fcn-" + name;
    std::filesystem::create_directories(out);

    const nn::Module model = examples::make_fcn(train.x.size(1), std::ssize(train.classes));
    const nn::Module best = examples::make_fcn(train.x.size(1), std::ssize(train.classes));
    const nn::ModuleDict both{{"last", model}, {"best", best}};
    both.to(device);
    optim::Adam adam(model, {.lr = 1e-3, .eps = 1e-7});
    optim::ReduceLROnPlateau plateau(adam, {.factor = 0.5, .patience = 50, .min_lr = 1e-4});
    const std::int64_t batch_size = std::clamp<std::int64_t>(train.x.size(0) / 10, 1, 16);
    io::Loader loader(train, {.batch_size = batch_size, .shuffle = true, .device = device});
    io::History history;
    std::vector<double>& losses = history["train"];

    const io::Parts parts = {adam, plateau, loader, history};
    const std::string checkpoint = out + "/checkpoint.safetensors";
    if (std::filesystem::exists(checkpoint)) {
      io::load_checkpoint(both, parts, checkpoint);
      fmt::print("Resuming from {} after epoch {}\n", checkpoint, loader.epoch());
    }

    std::signal(SIGINT, [](int) { interrupted = true; });
    examples::Progress progress(epochs);
    while (loader.epoch() < epochs && !interrupted) {
      const double loss = examples::train_epoch(model, adam, loader);
      if (losses.empty() || loss < std::ranges::min(losses)) copy_weights(model, best);
      losses.push_back(loss);
      plateau.step(loss);
      progress.show(loader.epoch(), loss);
      if (loader.epoch() % 100 == 0) io::save_checkpoint(both, parts, checkpoint);
    }
    io::save_checkpoint(both, parts, checkpoint);
    examples::plot_losses(out + "/loss.svg", name, {{"training loss", losses}});

    if (loader.epoch() < epochs) {
      fmt::print("\nStopped after epoch {}. The same command resumes.\n", loader.epoch());
    } else {
      io::save(best, out + "/best.safetensors");
      fmt::print("Test accuracy: {:.1f}%\n", examples::evaluate(best, test, device).accuracy);
    }
  });
}
