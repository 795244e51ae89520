#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <random>

#include "common/files.h"
#include "common/reference.h"

using namespace spool;
using namespace spool::test;

namespace {

nn::Sequential small_model(std::int64_t classes = 3) {
  return nn::Sequential(nn::Linear(4, 5), nn::BatchNorm1d(5), nn::Dropout(0.3),
                        nn::Linear(5, classes));
}

/// A training run with every kind of state.
struct Run {
  Run(std::uint64_t seed, Device device)
      : model(seeded_model(seed, device)),
        loader({sin(arange(40.0)).reshape({10, 4}), arange(10) - 7 * (arange(10) > 6)},
               {.batch_size = 4, .shuffle = true, .device = device}) {}

  static nn::Module seeded_model(std::uint64_t seed, Device device) {
    manual_seed(seed);
    const nn::Module model = small_model(7);
    model.to(device);
    return model;
  }

  void train(int steps) {
    while (steps > 0) {
      const std::optional<io::Batch> batch = loader.next();
      if (!batch) continue;
      adam.zero_grad();
      const Tensor loss = cross_entropy(model(batch->x), batch->y);
      loss.backward();
      adam.step();
      ema.update();
      history["loss"].push_back(loss.item<double>());
      cosine.step();
      decay.step();
      plateau.step(history["loss"].back());
      --steps;
    }
  }

  io::Parts parts() { return {adam, cosine, decay, plateau, ema, loader, history}; }

  nn::Module model;
  io::Loader loader;
  optim::AdamW adam{model, {.lr = 0.05, .amsgrad = true}};
  optim::WarmupCosineLR cosine{adam, 12, {.warmup_steps = 2}};
  optim::StepLR decay{adam, 3, 0.5};
  optim::ReduceLROnPlateau plateau{adam, {.factor = 0.5, .patience = 2, .threshold = 0.5}};
  optim::EMA ema{model, 0.5};
  io::History history;
};

}  // namespace

// Spool 0.1.0 saved the file after five steps of Run(1), and then gave the last three of these
// losses.
TEST_ON_EACH_DEVICE("a checkpoint of format version 1 resumes") {
  Run run(2, device);
  io::load_checkpoint(run.model, run.parts(), reference_file("checkpoint_v1.safetensors"));
  run.train(3);
  CHECK(
      near(tensor(run.history["loss"]),
           {2.3159142, 2.7629280, 2.8920553, 2.0175977, 2.0532007, 1.9773970, 1.1798220, 2.2875268},
           1e-4));
}

TEST_ON_EACH_DEVICE("a run resumes bit for bit from the middle of an epoch") {
  const TempFolder folder;
  Run first(1, device);
  first.train(5);
  io::save_checkpoint(first.model, first.parts(), folder / "middle");
  const std::vector<double> middle = values_of(first.model);
  first.train(5);
  io::save_checkpoint(first.model, first.parts(), folder / "straight");

  Run second(2, device);
  second.train(1);
  io::load_checkpoint(second.model, second.parts(), folder / "middle");
  second.train(5);
  io::save_checkpoint(second.model, second.parts(), folder / "resumed");
  CHECK(values_of(second.model) == values_of(first.model));
  CHECK((bytes_of(folder / "resumed") == bytes_of(folder / "straight")));

  io::load(second.model, folder / "middle");
  CHECK(values_of(second.model) == middle);
}

TEST_CASE("a checkpoint with any tensor missing or misshapen changes nothing") {
  const TempFolder folder;
  Run saved(1, "cpu");
  saved.train(2);
  io::save_checkpoint(saved.model, saved.parts(), folder / "sound");
  const io::TensorMap sound = io::load_tensors(folder / "sound");

  Run run(2, "cpu");
  io::save_checkpoint(run.model, run.parts(), folder / "before");
  for (const auto& item : sound) {
    const std::string& name = item.first;
    if (name.starts_with("@history")) continue;  // It takes any lists.
    CAPTURE(name);
    io::TensorMap damaged = sound;
    damaged[name] = zeros({9, 9});
    if (name.size() % 2 == 0) damaged.erase(name);
    io::save_tensors(damaged, folder / "damaged");
    CHECK_ERROR(FileError, io::load_checkpoint(run.model, run.parts(), folder / "damaged"),
                "damaged");
  }
  io::save_checkpoint(run.model, run.parts(), folder / "after");
  CHECK((bytes_of(folder / "after") == bytes_of(folder / "before")));
}

TEST_CASE("optimizer state is matched by name, and to its own kind") {
  const TempFolder folder;
  const nn::ModuleDict forward{{"a", nn::Linear(1, 1)}, {"b", nn::Linear(1, 1)}};
  const nn::ModuleDict backward{{"b", nn::Linear(1, 1)}, {"a", nn::Linear(1, 1)}};
  optim::Adam first(forward, {.lr = 0.1});
  optim::Adam second(backward);
  const auto step = [](const nn::ModuleDict& model, optim::Adam& adam) {
    adam.zero_grad();
    sum(square(model["a"](ones({1, 1}))) - 9 * model["b"](ones({1, 1}))).backward();
    adam.step();
  };
  step(forward, first);
  io::save_checkpoint(forward, {first}, folder / "run");
  io::load_checkpoint(backward, {second}, folder / "run");
  step(forward, first);
  step(backward, second);
  CHECK(values_of(forward["a"]) == values_of(backward["a"]));
  CHECK(values_of(forward["b"]) == values_of(backward["b"]));

  optim::SGD sgd(forward);
  CHECK_ERROR(FileError, io::load_checkpoint(forward, {sgd}, folder / "run"), "exp_avg");
  io::save(forward, folder / "weights");
  CHECK_ERROR(FileError, io::load_checkpoint(forward, {first}, folder / "weights"), "no saved");
}

TEST_CASE("a wrapper's prefix is named with the option that strips it") {
  const TempFolder folder;
  const nn::Module source = small_model();
  io::save(nn::ModuleDict{{"module", source}}, folder / "wrapped");
  const nn::Module model = small_model();
  const std::vector<double> before = values_of(model);
  CHECK_ERROR(FileError, io::load(model, folder / "wrapped"), ".strip_prefix = \"module.\"");
  CHECK_ERROR(FileError, io::load(model, folder / "wrapped", {.strict = false}), "'module.'");
  CHECK_ERROR(FileError, io::load(model, folder / "wrapped", {.strip_prefix = "net."}), "'net.'");
  CHECK(values_of(model) == before);
  io::load(model, folder / "wrapped", {.strip_prefix = "module."});
  CHECK(values_of(model) == values_of(source));
}

TEST_CASE("a model with another head loads only when told what to leave") {
  const TempFolder folder;
  const nn::Sequential source = small_model(3);
  io::save(source, folder / "three");
  const nn::Sequential model = small_model(2);
  const std::vector<double> head = values_of(model[3]);
  CHECK_ERROR(FileError, io::load(model, folder / "three"), "'3.weight'", "[3, 5]", "[2, 5]");
  CHECK(values_of(model[0]) != values_of(source[0]));
  CHECK_ERROR(ValueError, io::load(model, folder / "three", {.skip = {"3.wieght"}}), "'3.weight'");
  io::load(model, folder / "three", {.skip = {"3"}});
  CHECK(values_of(model[0]) == values_of(source[0]));
  CHECK(values_of(model[3]) == head);

  model.set(3, nn::Identity());
  model.add(nn::Linear(5, 1, {.bias = false}));
  CHECK_ERROR(FileError, io::load(model, folder / "three"), "'4.weight'", "'3.bias'");
  const io::LoadResult result = io::load(model, folder / "three", {.strict = false});
  CHECK(result.missing == std::vector<std::string>{"4.weight"});
  CHECK(result.unexpected == std::vector<std::string>{"3.bias", "3.weight"});
}

TEST_CASE("tied weights need one name, in any floating-point dtype, and may not disagree") {
  const TempFolder folder;
  const nn::Linear shared(1, 1, {.bias = false});
  const nn::Sequential model(shared, shared);
  io::save_tensors({{"1.weight", full({1, 1}, 2.5).to(DType::Float16)}}, folder / "one");
  io::load(model, folder / "one");
  CHECK(near(shared.weight(), {2.5}));
  io::save_tensors({{"0.weight", ones({1, 1})}, {"1.weight", zeros({1, 1})}}, folder / "two");
  CHECK_ERROR(FileError, io::load(model, folder / "two"), "tied");
  io::save_tensors({{"0.weight", ones({1, 1})}}, folder / "newer", {{"spool_version", "2"}});
  CHECK_ERROR(FileError, io::load(model, folder / "newer"), "version '2'");
}

TEST_CASE("a load between forward and backward is named") {
  const TempFolder folder;
  const nn::Sequential model(nn::Linear(2, 2), nn::Linear(2, 1));
  io::save(model, folder / "model");
  const Tensor loss = sum(model(ones({1, 2})));
  io::load(model, folder / "model");
  CHECK_ERROR(InPlaceError, loss.backward(), "1.weight", "io::load");
}

TEST_CASE("a save that runs out of room leaves the old file and nothing else") {
  const TempFolder folder;
  io::save_tensors({{"x", ones({4})}}, folder / "file");
  rlimit original{};
  getrlimit(RLIMIT_FSIZE, &original);
  const rlimit small{4096, original.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  const Verdict verdict =
      throws<FileError>([&] { io::save_tensors({{"x", zeros({9999})}}, folder / "file"); },
                        {"cannot write", "large"});
  setrlimit(RLIMIT_FSIZE, &original);
  std::signal(SIGXFSZ, handler);
  CHECK(verdict);
  CHECK(near(io::load_tensors(folder / "file").at("x"), {1, 1, 1, 1}));
  CHECK(folder.file_count() == 1);
  CHECK_ERROR(FileError, io::save(small_model(), folder / "absent/file"), "No such file",
              "no folder");
}

TEST_CASE("a save follows a link and keeps the file's permissions") {
  namespace fs = std::filesystem;
  const TempFolder folder;
  fs::permissions(folder.write("real", "old"), fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink("real", folder / "link");
  io::write_npy(ones({1}), folder / "link");
  CHECK(fs::is_symlink(folder / "link"));
  CHECK(near(io::read_npy(folder / "real"), {1}));
  CHECK((fs::status(folder / "real").permissions() & fs::perms::others_read) == fs::perms::none);
}

TEST_CASE("200 kills during saving never leave an unreadable file") {
  const TempFolder folder;
  const auto filled = [](double value) {
    return io::TensorMap{{"a", full({20000}, value)}, {"b", full({20000}, value)}};
  };
  const std::vector<io::TensorMap> versions = {filled(1), filled(2)};
  io::save_tensors(versions[0], folder / "file");
  std::mt19937 random(5);
  for (int round = 0; round < 200; ++round) {
    synchronize();
    int started[2];
    REQUIRE(pipe(started) == 0);
    const pid_t saver = fork();
    REQUIRE(saver >= 0);
    if (saver == 0) {
      alarm(20);  // It must not outlive a test that has crashed.
      if (write(started[1], "!", 1) != 1) _exit(1);
      for (int turn = round;; ++turn) io::save_tensors(versions[turn % 2], folder / "file");
    }
    close(started[1]);
    char sign = 0;
    CHECK(read(started[0], &sign, 1) == 1);
    close(started[0]);
    usleep(random() % 3000);
    kill(saver, SIGKILL);
    int status = 0;
    waitpid(saver, &status, 0);
    REQUIRE(WTERMSIG(status) == SIGKILL);

    const io::TensorMap loaded = io::load_tensors(folder / "file");
    const Tensor all = cat({loaded.at("a"), loaded.at("b")});
    REQUIRE(min(all).item<double>() == max(all).item<double>());
    REQUIRE(min(all).item<double>() >= 1);
  }
}
