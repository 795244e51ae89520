// The FCN training step under DataParallel. With several ranks of one thread each, it is timed
// against the plain loop on one. Alone, it counts what steady steps on simulated devices allocate.

#include <spool/spool.h>

#include <algorithm>
#include <chrono>
#include <cstdio>

using namespace spool;
using parallel::DataParallel;

namespace {

constexpr int warm_up = 4;

nn::Module fcn(int width) {
  const nn::Sequential model;
  const int layers[][3] = {{1, width, 7}, {width, 2 * width, 5}, {2 * width, width, 3}};
  for (const auto& [in, out, kernel] : layers) {
    model.add(nn::Sequential(nn::Conv1d(in, out, kernel, {.padding = kernel / 2}),
                             nn::BatchNorm1d(out), nn::ReLU()));
  }
  model.add(nn::Sequential(nn::AdaptiveAvgPool1d(1), nn::Flatten(), nn::Linear(width, 2)));
  return model;
}

using Step = std::function<Tensor(const Tensor& x, const Tensor& y)>;

Step plain_step(const nn::Module& model, optim::Adam& adam) {
  return [model, &adam](const Tensor& x, const Tensor& y) {
    adam.zero_grad();
    Tensor loss = cross_entropy(model(x), y);
    loss.backward();
    adam.step();
    return loss;
  };
}

Step parallel_step(const DataParallel& wide, optim::Adam& adam) {
  return [wide, &adam](const Tensor& x, const Tensor& y) {
    return wide.step(adam, {x, y}, [&](const parallel::Part& part) {
      return cross_entropy(wide.module()(part[0]), part[1]);
    });
  };
}

/// Milliseconds for each step. Every call goes through the same batches.
std::vector<double> time_steps(const Step& step, int count) {
  manual_seed(1);
  std::vector<double> times;
  for (int index = 0; index < count; ++index) {
    const Tensor x = randn({16, 1, 150});
    const Tensor y = randint(0, 2, {16});
    synchronize();
    const auto start = std::chrono::steady_clock::now();
    step(x, y).item<float>();
    times.push_back(1e3 * parallel::Seconds(std::chrono::steady_clock::now() - start).count());
  }
  return times;
}

double median(std::vector<double> times) {
  std::ranges::sort(times);
  return times[times.size() / 2];
}

void print_steady_costs(const DataParallel& wide, const Step& step, bool prints) {
  const auto costs = [&] {
    std::uint64_t allocations = 0;
    for (const Device device : wide.devices())
      allocations += memory_stats(device).system_allocations;
    return std::pair<double, double>(allocations, wide.report().copied_bytes);
  };
  constexpr int steps = 10;
  time_steps(step, warm_up);
  const auto before = costs();
  time_steps(step, steps);
  const auto after = costs();
  if (!prints) return;
  std::printf("%d steady steps: %.0f device allocations, %.0f bytes of model copied\n", steps,
              after.first - before.first, after.second - before.second);
}

void compare_with_one_rank(const parallel::World& world) {
  const nn::Module alone = fcn(128);
  const DataParallel wide(fcn(128), world);
  optim::Adam adam_alone(alone);
  optim::Adam adam_wide(wide.module());
  const Step plain = plain_step(alone, adam_alone);
  const Step parallel = parallel_step(wide, adam_wide);
  print_steady_costs(wide, parallel, world.rank() == 0);
  world.on_each([&] { time_steps(plain, warm_up); });

  // They take turns, so that all meet the same changes in the machine's speed. Cores can differ
  // too, so the plain loop runs on each rank's, while the others rest.
  std::vector<double> one;
  std::vector<double> all;
  for (int round = 0; round < 15; ++round) {
    for (int rank = 0; rank < world.size(); ++rank) {
      world.on_each([&] {
        if (rank == world.rank()) one.push_back(median(time_steps(plain, 5)));
      });
    }
    all.push_back(median(time_steps(parallel, 5)));
  }
  const Tensor plain_times =
      wide.apply({parallel::own(tensor<double>({median(one)}))},
                 [](const parallel::Part& part) { return std::vector{part[0]}; })[0];
  if (world.rank() != 0) return;
  std::printf("%d ranks: %.2f ms\n", world.size(), median(all));
  const auto compare = [&](const std::string& which, double time) {
    std::printf("plain loop, %s: %.2f ms, %.2f times as long\n", which.c_str(), time,
                time / median(all));
  };
  for (int rank = 0; const double time : plain_times.to_vector<double>()) {
    compare("rank " + std::to_string(rank++), time);
  }
  compare("mean", mean(plain_times).item<double>());
}

void count_on_simulated_devices() {
  const nn::Module model = fcn(8);
  model.to("sim:0");
  optim::Adam adam(model);
  const DataParallel wide(model, {"sim:0", "sim:1", "sim:2", "sim:3"});
  std::printf("A narrow FCN on 4 simulated devices\n");
  print_steady_costs(wide, parallel_step(wide, adam), true);
}

}  // namespace

int main() try {
  const parallel::World world;
  set_num_threads(1);
  world.size() > 1 ? compare_with_one_rank(world) : count_on_simulated_devices();
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
