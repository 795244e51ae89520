// Trains a small conv1d classifier, on generated signals or on your own.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <numbers>

#include "common/command.h"
#include "common/training.h"

using namespace spool;

namespace {

struct Task {
  io::Series train;
  io::Series test;
};

/// Noisy sine, square, sawtooth and chirp waves of random frequency and phase.
io::Series generate_signals(std::int64_t count) {
  constexpr std::int64_t length = 96;
  constexpr double turn = 2 * std::numbers::pi;
  const Tensor y = randint(0, 4, {count});
  const Tensor kind = y.reshape({count, 1, 1});
  const Tensor time = arange(length) / length;
  const Tensor frequency = 3 + 3 * rand({count, 1, 1});
  const Tensor cycles = frequency * where(kind == 3, time * time, time) + rand({count, 1, 1});
  const Tensor sine = sin(turn * cycles);
  const Tensor wave = where(kind == 1, 0.7 * sign(sine),
                            where(kind == 2, 2.4 * (cycles - floor(cycles)) - 1.2, sine));
  return {wave + 0.25 * randn(wave.shape()), y, {}, {"sine", "square", "sawtooth", "chirp"}};
}

/// Signals [N, L] or [N, C, L], and a whole number for each. `classes` gains the new ones.
io::Series read_arrays(const std::string& x_path, const std::string& y_path,
                       std::vector<std::string> classes) {
  const Tensor x = io::read_npy(x_path).to(DType::Float32);
  const Tensor labels = io::read_npy(y_path);
  if (x.dim() < 2 || x.dim() > 3 || x.numel() == 0 || labels.numel() != x.size(0)) {
    throw ShapeError(
        fmt::format("'{}' must be [N, L] or [N, C, L] and '{}' must be [N], but they "
                    "are {} and {}.",
                    x_path, y_path, to_string(x.shape()), to_string(labels.shape())));
  }
  if (sum(~isfinite(x)).item<std::int64_t>() > 0) {
    throw ValueError(fmt::format("'{}' holds NaN or infinite values.", x_path));
  }
  std::map<std::string, std::int64_t> numbers;
  for (const std::string& name : classes) numbers.emplace(name, numbers.size());
  std::vector<std::int64_t> y;
  for (const double label : labels.to_vector<double>()) {
    if (label != std::floor(label)) {
      throw ValueError(fmt::format("'{}' holds {}, which is no class number.", y_path, label));
    }
    const auto [found, is_new] = numbers.emplace(fmt::format("{}", label), classes.size());
    if (is_new) classes.push_back(found->first);
    y.push_back(found->second);
  }
  return {x.dim() == 2 ? x.unsqueeze(1) : x, tensor(y), {}, classes};
}

/// Keeps a random fifth for the test.
Task hold_out(const io::Series& all) {
  const std::int64_t count = all.x.size(0);
  if (count < 5) throw ValueError(fmt::format("{} series are too few to test on a fifth.", count));
  const io::Batch mixed =
      *io::Loader({all.x, all.y}, {.batch_size = count, .shuffle = true}).next();
  const auto part = [&](std::int64_t start, std::int64_t stop) {
    return io::Series{
        mixed.x.slice(0, start, stop), mixed.y.slice(0, start, stop), {}, all.classes};
  };
  return {part(count / 5, count), part(0, count / 5)};
}

Task read_task(std::vector<std::string> files) {
  if (files.empty()) return {generate_signals(2000), generate_signals(1000)};
  const bool arrays = files[0].ends_with(".npy") || files[0].ends_with(".NPY");
  if (arrays ? files.size() != 2 && files.size() != 4 : files.size() > 2) {
    throw ValueError("give TRAIN [TEST] as series files, or X.npy Y.npy [TEST_X.npy TEST_Y.npy].");
  }
  if (arrays) {
    const io::Series train = read_arrays(files[0], files[1], {});
    if (files.size() == 2) return hold_out(train);
    const io::Series test = read_arrays(files[2], files[3], train.classes);
    if (test.classes != train.classes) {
      throw ValueError(fmt::format("'{}' has the class {}, which '{}' lacks.", files[3],
                                   test.classes.back(), files[1]));
    }
    return {train, test};
  }
  if (const std::size_t at = files[0].rfind("_TRAIN");
      files.size() == 1 && at != std::string::npos) {
    const std::string sibling = std::string(files[0]).replace(at, 6, "_TEST");
    if (std::filesystem::exists(sibling)) files.push_back(sibling);
  }
  const io::Series train = io::read_series(files[0]);
  if (files.size() == 1) return hold_out(train);
  return {train, io::read_series(files[1], {.classes = train.classes})};
}

void pad_to_one_length(Task& task) {
  if (task.train.x.size(1) != task.test.x.size(1)) {
    throw ShapeError(fmt::format("the training series have {} channels, but the test series {}.",
                                 task.train.x.size(1), task.test.x.size(1)));
  }
  const std::int64_t length =
      std::max({task.train.x.size(2), task.test.x.size(2), std::int64_t{8}});
  for (Tensor* x : {&task.train.x, &task.test.x}) *x = pad(*x, {0, length - x->size(2)});
}

/// Scales each channel by the statistics of `data`. As buffers, they are saved with the weights.
struct Standardise : nn::Layer<Standardise> {
  explicit Standardise(const Tensor& data)
      : centre(buffer("centre", mean(data, {0, 2}, true))),
        spread(buffer("spread", sqrt(var(data, {0, 2}, {.correction = 0, .keepdim = true})))) {
    spread = where(spread() > 0, spread(), 1);
  }

  Tensor forward(const Tensor& x) const { return (x - centre()) / spread(); }

  nn::Buffer centre, spread;
};

nn::Sequential make_model(const io::Series& train) {
  return nn::Sequential(
      Standardise(train.x), nn::Conv1d(train.x.size(1), 32, 7, {.padding = "same"}),
      nn::BatchNorm1d(32), nn::ReLU(), nn::Conv1d(32, 32, 5, {.stride = 2, .padding = 2}),
      nn::BatchNorm1d(32), nn::ReLU(), nn::Conv1d(32, 32, 5, {.stride = 2, .padding = 2}),
      nn::BatchNorm1d(32), nn::ReLU(), nn::AdaptiveAvgPool1d(4), nn::Flatten(),
      nn::Linear(128, std::ssize(train.classes)));
}

}  // namespace

int main(int argc, char** argv) {
  std::vector<std::string> files;
  std::int64_t epochs = 0;
  std::int64_t batch_size = 32;
  double lr = 3e-3;
  std::string save_path;
  const std::vector<examples::Option> options = {
      {"files", &files,
       "TRAIN [TEST] as .ts files or tables, or X.npy Y.npy [TEST_X.npy TEST_Y.npy]"},
      {"--epochs", &epochs, "By default, enough for 1,000 steps"},
      {"--batch-size", &batch_size, "Series in a step"},
      {"--lr", &lr, "The highest learning rate"},
      {"--save", &save_path, "A safetensors file for the trained weights"}};

  return examples::run(argc, argv, "Trains a conv1d classifier.", options, [&](Device device) {
    Task task = read_task(files);
    pad_to_one_length(task);
    const nn::Sequential model = make_model(task.train);
    model.to(device);
    fmt::print("Training on {}: series {} in {} classes\n", to_string(device),
               to_string(task.train.x.shape()), task.train.classes.size());

    io::Loader loader({task.train.x, task.train.y},
                      {.batch_size = batch_size, .shuffle = true, .device = device});
    if (epochs == 0) epochs = std::max<std::int64_t>(3, 1000 / loader.size());
    optim::Adam adam(model, {.lr = lr});
    optim::WarmupCosineLR schedule(adam, epochs);
    examples::Progress progress(epochs);
    while (loader.epoch() < epochs) {
      const double loss = examples::train_epoch(model, adam, loader);
      schedule.step();
      progress.show(loader.epoch(), loss);
    }

    fmt::print("Test accuracy: {:.1f}% of {} series\n",
               examples::evaluate(model, {task.test.x, task.test.y}, device).accuracy,
               task.test.x.size(0));
    if (!save_path.empty()) io::save(model, save_path);
  });
}
