#include "common/files.h"
#include "common/reference.h"

namespace spool::test {
namespace {

/// Saves one part, and expects that loading it into another throws and names the option.
void check_option_named(const char* option, Stateful&& saved, Stateful&& loaded) {
  CAPTURE(std::string(option));
  const TempFolder directory;
  const nn::Linear model(1, 1);
  io::save_checkpoint(model, {saved}, directory / "run");
  nn::init::constant_(model.bias(), 7);
  CHECK_ERROR(FileError, io::load_checkpoint(model, {loaded}, directory / "run"), option);
  CHECK(near(model.bias(), {7}));
  CHECK_NOTHROW(io::load_checkpoint(model, {saved}, directory / "run"));
}

}  // namespace

TEST_CASE("a checkpoint names the option that differs") {
  using namespace optim;
  const nn::Linear model(1, 1);
  check_option_named("betas.first is 0.9 in the file and 0.5 in the program", Adam(model),
                     Adam(model, {.betas = {0.5, 0.999}}));
  check_option_named("betas.second", Adam(model), Adam(model, {.betas = {0.9, 0.9}}));
  check_option_named("eps", Adam(model), Adam(model, {.eps = 1e-6}));
  check_option_named("amsgrad", Adam(model), Adam(model, {.amsgrad = true}));
  check_option_named("decoupled_weight_decay", Adam(model), AdamW(model));
  check_option_named("has 'dampening', which this one does not use", SGD(model), Adam(model));
  check_option_named("momentum", SGD(model), SGD(model, {.momentum = 0.5}));
  check_option_named("dampening", SGD(model), SGD(model, {.dampening = 0.5}));
  check_option_named("nesterov", SGD(model, {.momentum = 0.5}),
                     SGD(model, {.momentum = 0.5, .nesterov = true}));

  SGD sgd(model);
  check_option_named("step_size", StepLR(sgd, 2), StepLR(sgd, 3));
  check_option_named("gamma", ExponentialLR(sgd, 0.5), ExponentialLR(sgd, 0.9));
  using Cosine = WarmupCosineLR;
  check_option_named("total_steps", Cosine(sgd, 5), Cosine(sgd, 6));
  check_option_named("warmup_steps", Cosine(sgd, 5), Cosine(sgd, 5, {.warmup_steps = 1}));
  check_option_named("min_lr", Cosine(sgd, 5), Cosine(sgd, 5, {.min_lr = 1e-5}));
  using Plateau = ReduceLROnPlateau;
  check_option_named("factor", Plateau(sgd), Plateau(sgd, {.factor = 0.5}));
  check_option_named("patience", Plateau(sgd), Plateau(sgd, {.patience = 1}));
  check_option_named("threshold", Plateau(sgd), Plateau(sgd, {.threshold = 0.5}));
  check_option_named("min_lr", Plateau(sgd), Plateau(sgd, {.min_lr = 1e-5}));
  check_option_named("maximize", Plateau(sgd), Plateau(sgd, {.maximize = true}));

  check_option_named("decay", EMA(model, 0.9), EMA(model, 0.99));
  check_option_named("growth_interval", LossScaler(), LossScaler({.growth_interval = 5}));
  const io::Dataset data(ones({4, 1}), ones({4}));
  check_option_named("shuffle", io::Loader(data, {}), io::Loader(data, {.shuffle = true}));
  check_option_named("drop_last", io::Loader(data, {}), io::Loader(data, {.drop_last = true}));
}

TEST_CASE("a schedule resumes at its saved rate in any order of loading") {
  const TempFolder directory;
  const nn::Linear model(1, 1);
  const std::string path = directory / "run";
  {
    optim::SGD sgd(model, {.lr = 8});
    optim::WarmupCosineLR cosine(sgd, 10, {.warmup_steps = 4});
    cosine.step();
    io::save_checkpoint(model, {sgd, cosine}, path);
  }
  optim::SGD sgd(model, {.lr = 1});
  SUBCASE("the schedule alone") {}
  SUBCASE("the optimizer before the schedule is built") { io::load_checkpoint(model, {sgd}, path); }
  SUBCASE("a file with the peak rates and no options") {
    io::TensorMap tensors = io::load_tensors(path);
    std::erase_if(tensors, [](const auto& item) { return item.first.starts_with("@options/"); });
    tensors.erase("@schedule/rates");
    tensors.erase("@schedule/factor");
    io::save_tensors(tensors, path);
  }
  optim::WarmupCosineLR cosine(sgd, 10, {.warmup_steps = 4});
  io::load_checkpoint(model, {cosine}, path);
  CHECK(sgd.lr() == doctest::Approx(4));
  cosine.step();
  CHECK(sgd.lr() == doctest::Approx(6));
}

TEST_CASE("a finished cosine schedule resumes on the curve of a larger total_steps") {
  const TempFolder directory;
  const nn::Linear model(1, 1);
  const std::string path = directory / "run";
  optim::SGD sgd(model, {.lr = 8});
  optim::WarmupCosineLR finished(sgd, 5);
  for (int step = 0; step < 5; ++step) finished.step();
  io::save_checkpoint(model, {sgd, finished}, path);
  io::TensorMap tensors = io::load_tensors(path);
  SUBCASE("an edited option") { tensors["@options/schedule/total_steps"] = tensor(12.0); }
  SUBCASE("a file with no options") {
    std::erase_if(tensors, [](const auto& item) { return item.first.starts_with("@options/"); });
    tensors.erase("@schedule/rates");
    tensors.erase("@schedule/factor");
  }
  io::save_tensors(tensors, path);
  optim::WarmupCosineLR longer(sgd, 12);
  io::load_checkpoint(model, {sgd, longer}, path);
  longer.step();
  CHECK(sgd.lr() == doctest::Approx(4));  // 8 (1 + cos(6 pi / 12)) / 2.
}

}  // namespace spool::test
