#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>

#include "common/files.h"
#include "common/reference.h"

using namespace spool;
using namespace spool::test;

namespace {

std::vector<double> epoch_of(io::Loader& loader) {
  std::vector<double> seen;
  for (const io::Batch& batch : loader) {
    for (const double value : batch.x.to_vector<double>()) seen.push_back(value);
  }
  return seen;
}

}  // namespace

TEST_ON_EACH_DEVICE("each epoch has every sample once, in a new order, with its own target") {
  const Tensor x = arange(10.0);
  io::Loader loader({x, x * 2}, {.batch_size = 4, .shuffle = true, .device = device});
  CHECK(loader.size() == 3);
  for (const io::Batch& batch : loader) {
    CHECK(batch.y.device() == device);
    CHECK(matches(batch.y, batch.x * 2));
    batch.x.zero_();  // It must not reach the data.
  }
  std::vector<double> second = epoch_of(loader);
  CHECK(second != epoch_of(loader));
  CHECK(loader.epoch() == 3);
  std::ranges::sort(second);
  CHECK(near(x, second));

  io::Loader full({x, {}}, {.batch_size = 4, .drop_last = true});
  CHECK(near(arange(8), epoch_of(full)));
}

TEST_CASE("batches are padded to their own longest sample") {
  const io::Series series{tensor<float>({1, 0, 0, 2, 3, 0, 4, 5, 6}, Shape{3, 1, 3}), arange(3),
                          arange(3) + 1};
  std::vector<io::Sample> samples;
  samples.reserve(3);
  for (std::int64_t row = 0; row < 3; ++row) {
    samples.push_back({series.x.select(0, row).slice(1, 0, row + 1), tensor(row)});
  }
  for (const io::Dataset& data : {io::Dataset(series), io::Dataset(samples)}) {
    const io::Batch batch = *io::Loader(data, {.batch_size = 2}).next();
    CHECK(batch.x.shape() == Shape{2, 1, 2});
    CHECK(near(batch.x, {1, 0, 2, 3}));
    CHECK(near(batch.y, {0, 1}));
    CHECK(near(batch.lengths, {1, 2}));
  }
}

TEST_CASE("loaders refuse data that does not fit together") {
  CHECK_ERROR(ShapeError, io::Dataset(ones({3, 2}), ones({2})), "[3, 2]", "[2]");
  CHECK_ERROR(ValueError, io::Loader({ones({3}), {}}, {.batch_size = 0}), "batch_size");
  CHECK_ERROR(ValueError, io::Loader({ones({3}), {}}, {.batch_size = 4, .drop_last = true}),
              "no batch");
  const std::vector<io::Sample> samples = {{ones({2, 3})}, {ones({3, 3})}};
  CHECK_ERROR(ShapeError, io::Loader(samples, {.batch_size = 2}).next(), "[3, 3] in sample 1");
}

TEST_SUITE("threads") {
  TEST_CASE("prefetching and resuming leave random samples as they are") {
    const TempFolder folder;
    const io::Dataset data(9, [](std::int64_t index) { return io::Sample{rand({1}) + index}; });
    const auto make = [&](std::uint64_t seed, std::int64_t prefetch) {
      manual_seed(seed);
      return io::Loader(data, {.batch_size = 2, .shuffle = true, .prefetch = prefetch});
    };
    io::Loader plain = make(1, 0);
    io::Loader ahead = make(1, 3);
    CHECK(epoch_of(plain) == epoch_of(ahead));

    ahead.next();
    io::save_checkpoint(nn::ReLU(), {ahead}, folder / "state");
    io::Loader resumed = make(2, 2);
    resumed.next();
    io::load_checkpoint(nn::ReLU(), {resumed}, folder / "state");
    CHECK(epoch_of(resumed) == epoch_of(ahead));
    CHECK(epoch_of(resumed) == epoch_of(ahead));
  }

  TEST_CASE("an error in a prefetched sample reaches the loop, and its batch is tried again") {
    std::atomic<bool> broken = true;
    const auto get = [&](std::int64_t index) {
      if (index == 1 && broken) throw FileError("sample 1 is away.");
      return io::Sample{tensor(index)};
    };
    io::Loader loader({4, get}, {});
    CHECK_ERROR(FileError, epoch_of(loader), "sample 1 is away");
    broken = false;
    CHECK(epoch_of(loader) == std::vector<double>{1, 2, 3});

    broken = true;
    CHECK_ERROR(FileError, epoch_of(loader), "sample  1; Loader::skip()");
    loader.skip();
    CHECK(epoch_of(loader) == std::vector<double>{2, 3});
    broken = false;
    loader.next();
    loader.skip();
    CHECK(epoch_of(loader) == std::vector<double>{2, 3});
  }
}

TEST_CASE("a loader that has prefetched goes on in a forked child") {
  std::optional<io::Loader> loader =
      io::Loader({3, [](std::int64_t index) { return io::Sample{tensor(index)}; }}, {});
  const std::vector<double> all = epoch_of(*loader);
  const pid_t child = fork();
  REQUIRE(child >= 0);
  if (child == 0) {
    alarm(20);
    const bool same = epoch_of(*loader) == all;
    loader.reset();
    _exit(same ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
}
