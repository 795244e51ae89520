// Replicas that throw, stall, disagree or run out of memory.

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <future>
#include <optional>
#include <random>

#include "parallel/training.h"

using namespace spool;
using namespace spool::test;
using namespace std::chrono_literals;
using parallel::DataParallel;
using parallel::Part;

namespace {

enum class Trouble : std::uint8_t { Throw, OutOfMemory, BadTarget, Stall };

// Everything is held by value, since a stalled replica outlives the call.
struct Sabotage {
  nn::Sequential model;
  Trouble trouble;
  int victim;
  int layer;
  bool in_backward;
  std::shared_future<void> released;
  std::shared_ptr<std::atomic<bool>> struck;

  void strike(const Tensor& near) const {
    if (trouble == Trouble::Throw) throw std::out_of_range("planted");
    if (trouble == Trouble::OutOfMemory) zeros({std::int64_t{1} << 45}, {.device = near.device()});
    if (trouble != Trouble::Stall) return;
    *struck = true;
    released.wait();
    throw std::runtime_error("too late");  // The model has moved on without it.
  }

  Tensor operator()(const Part& part) const {
    const bool hit = part.replica == victim;
    Tensor x = part[0];
    for (int index = 0; index < std::ssize(model); ++index) {
      x = model[index](x);
      if (!hit || index != layer) continue;
      if (!in_backward) strike(x);
      x.register_hook([self = *this](const Tensor& gradient) {
        self.strike(gradient);
        return Tensor();
      });
    }
    return cross_entropy(x, hit && trouble == Trouble::BadTarget ? part[1] + 3 : part[1]);
  }
};

// A busy machine can hold up a replica before the planted stall does. That is a fault like any
// other, and the next try has more patience.
void stall_a_step(std::optional<DataParallel>& hasty, optim::Optimizer& adam,
                  const io::Batch& batch, Sabotage loss, const std::vector<Device>& devices) {
  const std::string victim = "stalled  replica " + std::to_string(loss.victim);
  for (auto timeout = 100ms; timeout < 1min; timeout *= 2) {
    std::promise<void> release;  // Its end wakes the victim.
    loss.released = release.get_future();
    loss.struck = std::make_shared<std::atomic<bool>>();
    try {
      if (!hasty) hasty.emplace(loss.model, devices, parallel::Options{.timeout = timeout});
      hasty->step(adam, {batch.x, batch.y}, loss);
      break;
    } catch (const CollectiveError& error) {
      if (*loss.struck && std::string(error.what()).find(victim) != std::string::npos) return;
    }
    hasty.reset();
  }
  FAIL_CHECK("no error named the stalled replica");
}

constexpr int steps = 10;

/// Before each step of a training, each kind of trouble strikes once, at a random point.
Tensor train_with_faults(Device device, unsigned seed) {
  std::mt19937 random(seed);
  const auto pick = [&](int count) { return static_cast<int>(random() % count); };
  const nn::Sequential model = small_model(device);
  const std::vector<Device> devices = devices_of(device.type(), 3);
  const DataParallel wide(model, devices, {.bucket_bytes = 16});
  std::optional<DataParallel> hasty;
  std::array troubles = {Trouble::Throw, Trouble::OutOfMemory, Trouble::BadTarget, Trouble::Stall};
  return train(model, steps, [&](optim::Optimizer& adam, const io::Batch& batch) {
    const std::vector<double> before = values_of(model);
    std::ranges::shuffle(troubles, random);
    for (const Trouble trouble : troubles) {
      const Sabotage loss{model, trouble, pick(3), pick(6), pick(2) == 1};
      const io::Batch other = batch_of(3 + pick(5));
      const auto step = [&] { wide.step(adam, {other.x, other.y}, loss); };
      const std::string name = "replica " + std::to_string(loss.victim);
      if (trouble == Trouble::Throw) CHECK_ERROR(std::out_of_range, step(), "planted", name);
      if (trouble == Trouble::OutOfMemory) CHECK_ERROR(OutOfMemoryError, step(), name);
      if (trouble == Trouble::BadTarget) CHECK_ERROR(Error, step(), "cross_entropy", name);
      if (trouble == Trouble::Stall) stall_a_step(hasty, adam, other, loss, devices);
      CHECK(values_of(model) == before);
    }
    return replicated_step(wide)(adam, batch);
  });
}

// The trainings run side by side, so that they wait out their stalls together.
void inject_faults(Device device, int faults) {
  const Tensor expected = train_on_one_cpu(steps);
  std::vector<std::future<Tensor>> results(faults / (4 * steps));
  unsigned seed = 0;
  for (auto& result : results) {
    result = std::async(std::launch::async, train_with_faults, device, ++seed);
  }
  for (auto& result : results) CHECK(matches(result.get(), expected, 1e-4));
}

}  // namespace

TEST_ON_EACH_DEVICE("injected faults change nothing, and training goes on") {
  inject_faults(device, device.is_cpu() ? 1000 : 120);
}

TEST_CASE("faults leave no race" * doctest::test_suite("threads")) { inject_faults("cpu", 80); }

TEST_CASE("a stall names the collective and the replica, and the next step works" *
          doctest::test_suite("threads")) {
  const nn::Sequential model = small_model();
  const DataParallel wide(model, {"cpu", "cpu"}, {.timeout = 1s});
  const io::Batch batch = batch_of(4);
  std::promise<void> release;
  const Sabotage loss{model,
                      Trouble::Stall,
                      1,
                      0,
                      false,
                      release.get_future(),
                      std::make_shared<std::atomic<bool>>()};
  CHECK_ERROR(CollectiveError, wide.backward({batch.x, batch.y}, loss), "batch_norm in '1'",
              "stalled  replica 1 on cpu");
  CHECK(wide(batch.x).shape() == Shape{4, 3});
  release.set_value();
}

TEST_CASE("collectives that do not match throw" * doctest::test_suite("threads")) {
  const nn::Module model = small_model();
  const DataParallel wide(model, {"cpu", "cpu"});
  const auto branching = [&](const Part& part) {
    return std::vector{part.replica == 0 ? model(part[0]) : part[0]};
  };
  CHECK_ERROR(CollectiveError, wide.apply({batch_of(4).x}, branching), "different collectives",
              "batch_norm in '1'");
  CHECK(wide(batch_of(4).x).shape() == Shape{4, 3});
}

TEST_CASE("a device that fills up at any point leaves the model whole" *
          doctest::skip(!has(DeviceType::Sim))) {
  const nn::Module model = small_model("sim:0");
  const DataParallel wide(model, {"sim:0", "sim:5"});
  std::size_t room = 256;
  const Tensor result = train(model, 2, [&](optim::Optimizer& adam, const io::Batch& batch) {
    for (const std::vector<double> before = values_of(model);; room += 512) {
      empty_cache("sim:5");
      set_memory_limit("sim:5", memory_stats("sim:5").reserved + room);
      try {
        return replicated_step(wide)(adam, batch);
      } catch (const OutOfMemoryError&) {
        REQUIRE(values_of(model) == before);
      }
    }
  });
  set_memory_limit("sim:5", 0);
  CHECK(room > 256);
  CHECK(matches(result, train_on_one_cpu(2), 1e-4));
}

TEST_CASE("a forked child starts threads of its own") {
  const DataParallel wide(small_model(), {"cpu", "cpu"}, {.timeout = 30s});
  wide(batch_of(4).x).to_vector<float>();
  const pid_t child = fork();
  if (child == 0) {
    try {
      _exit(static_cast<int>(wide(batch_of(4).x).to_vector<float>().size()));
    } catch (const Error&) {
      _exit(1);
    }
  }
  int status = 0;
  waitpid(child, &status, 0);
  CHECK(WEXITSTATUS(status) == 12);
}

TEST_ON_EACH_DEVICE("peer copies open no socket") {
  const auto sockets = [] {
    return std::ranges::count_if(std::filesystem::directory_iterator("/proc/self/fd"),
                                 [](const auto& entry) { return entry.is_socket(); });
  };
  const auto before = sockets();
  const DataParallel wide(small_model(device), devices_of(device.type(), 4),
                          {.transport = parallel::Transport::Copy});
  sum(wide(batch_of(4).x)).backward();
  CHECK(sockets() == before);
}
