// Graph edges, stable addresses, and values that reach the host through mapped memory.

#include "cuda/graph_edges.h"
#include "gpu/cases.h"
#include "spool/queue.h"
#include "spool/sim.h"
#include "spool/spool.h"

namespace spool::test {
namespace {

using namespace nn;

struct Workload {
  const char* name;
  Shape sample;
  std::function<Sequential()> make_model;
};

/// The six models of the step benchmark, with narrower layers.
std::vector<Workload> list_workloads() {
  const auto strided = [](std::int64_t in, std::int64_t taps) {
    return Conv1d(in, 6, taps, {.stride = 2, .padding = 1});
  };
  const auto same = [](std::int64_t in, std::int64_t taps, std::int64_t dilation = 1) {
    return Conv1d(in, 6, taps, {.padding = "same", .dilation = dilation});
  };
  const auto head = [] { return Sequential(AdaptiveAvgPool1d(1), Flatten(), Linear(6, 2)); };
  const auto normalized = [](const Conv1d& conv) {
    return Sequential(conv, BatchNorm1d(6), ReLU());
  };
  const auto pooled = [=](const Conv1d& conv) {
    return Sequential(normalized(conv), MaxPool1d(2));
  };
  const auto make_mlp = [](std::int64_t in) {
    return Sequential(Linear(in, 20), ReLU(), Linear(20, 12), ReLU(), Linear(12, 10));
  };
  return {{"MNIST-1D CNN",
           {1, 40},
           [=] {
             return Sequential(strided(1, 5), ReLU(), strided(6, 3), ReLU(), strided(6, 3), ReLU(),
                               Flatten(), Linear(30, 10));
           }},
          {"MNIST-1D MLP", {40}, [=] { return make_mlp(40); }},
          {"Fashion MLP", {784}, [=] { return make_mlp(784); }},
          {"FCN",
           {1, 30},
           [=] {
             return Sequential(normalized(same(1, 7)), normalized(same(6, 5)),
                               normalized(same(6, 3)), head());
           }},
          {"M5",
           {1, 400},
           [=] {
             return Sequential(pooled(Conv1d(1, 6, 20, {.stride = 8})), pooled(Conv1d(6, 6, 3)),
                               pooled(Conv1d(6, 6, 3)), pooled(Conv1d(6, 6, 3)), head());
           }},
          {"Dilated", {2, 40}, [=] {
             return Sequential(same(2, 7), ReLU(), same(6, 7, 2), ReLU(), same(6, 7, 4), ReLU(),
                               same(6, 7, 8), ReLU(), head());
           }}};
}

/// Trains on consecutive slices of a data set, which is on the device or on the host.
class Training {
 public:
  static constexpr std::int64_t batch_size = 4;
  static constexpr std::int64_t batch_count = 6;

  Training(const Workload& workload, Device device, DType dtype, Device data_device)
      : device_(device), model_(make_model(workload, device, dtype)) {
    Shape shape = workload.sample;
    shape.insert(0, batch_size * batch_count);
    x_ = randn(shape).to(dtype).to(data_device);
    y_ = randint(0, 2, {shape[0]}).to(data_device);
  }

  double run_step() {
    const std::int64_t first = step_count_++ % batch_count * batch_size;
    adam_.zero_grad();
    const Tensor loss = cross_entropy(model_(x_.slice(0, first, first + batch_size).to(device_)),
                                      y_.slice(0, first, first + batch_size).to(device_));
    loss.backward();
    adam_.step();
    return loss.item<double>();
  }

 private:
  static Sequential make_model(const Workload& workload, Device device, DType dtype) {
    manual_seed(1);
    Sequential model = workload.make_model();
    model.to(dtype);
    model.to(device);
    return model;
  }

  Device device_;
  Sequential model_;
  optim::Adam adam_{model_, {}};
  Tensor x_, y_;
  std::int64_t step_count_ = 0;
};

}  // namespace

TEST_CASE("a kernel waits only for those whose memory it conflicts with") {
  const char memory[40] = {};
  const auto read = [&](int first) { return gpu::MemoryAccess{memory + first, 10, false}; };
  const auto write = [&](int first) { return gpu::MemoryAccess{memory + first, 10, true}; };
  const gpu::MemoryAccesses kernels[] = {
      {write(0)}, {read(0), write(10)}, {read(0), write(20)}, {read(0), read(15)},
      {write(0)}, {write(30)},          {gpu::any_access}};
  const std::vector<gpu::runtime::Predecessors> expected = {{}, {0}, {0}, {2, 1}, {3}, {}, {5, 4}};
  CHECK(gpu::find_predecessors(kernels) == expected);
}

TEST_ON_EACH_GPU("replayed steps of each workload follow float64") {
  for (const Workload& workload : list_workloads()) {
    INFO(std::string(workload.name));
    Training resident(workload, device, DType::Float32, device);
    Training uploading(workload, device, DType::Float32, Device());
    Training float64(workload, Device(), DType::Float64, Device());
    for (int step = 0; step < 8; ++step) {
      const auto expected = doctest::Approx(float64.run_step()).epsilon(1e-4);
      CHECK(resident.run_step() == expected);
      CHECK(uploading.run_step() == expected);
    }
  }
}

TEST_CASE(
    "a steady step is one graph launch, with at most two updates, no allocation and no "
    "interpreter") {
  const Device device(DeviceType::Sim);
  for (const Workload& workload : list_workloads()) {
    for (const Device data_device : {device, Device()}) {
      Training training(workload, device, DType::Float32, data_device);
      for (int step = 0; step < 4; ++step) training.run_step();
      const std::size_t allocation_count = memory_stats(device).system_allocations;
      sim::start_counting(device);
      constexpr int step_count = 3;
      for (int step = 0; step < step_count; ++step) training.run_step();
      const sim::Counts counts = sim::stop_counting(device);
      INFO(std::string(workload.name), "\n", sim::to_string(counts));
      CHECK(counts.graph_launches == step_count);
      CHECK(counts.single_launches == 0);
      CHECK(counts.graphs_created == 0);
      CHECK(counts.node_updates <= 2 * step_count);
      CHECK(memory_stats(device).system_allocations == allocation_count);
      CHECK(std::ranges::count(counts.kernels, "map", &sim::KernelCounts::name) == 0);
    }
  }
}

TEST_ON_EACH_GPU("a scalar that was sent to the host is read again after any write") {
  const Tensor x = ones({8}, {.device = device});
  const std::function<void(const Tensor&)> writers[] = {
      [](const Tensor& total) { total.fill_(5); },
      [](const Tensor& total) { total.copy_(full({}, 5, {DType::Float32})); }};
  for (const auto& write : writers) {
    for (int round = 1; round <= 4; ++round) {
      const Tensor total = sum(x * round);
      flush();
      CHECK(total.item<float>() == 8 * round);
      write(total);
      CHECK(total.item<float>() == 5);
    }
  }
}

TEST_ON_EACH_GPU("a replayed plan sends a second scalar once the host has begun to read it") {
  const Tensor x = ones({40, 40}, {.device = device});
  for (int round = 1; round <= 10; ++round) {
    const Tensor early = sum(x) * round;
    const Tensor late = sum(matmul(matmul(x, x), x)) * round;
    flush();
    CHECK(early.item<float>() == 1600 * round);
    if (round > 4) CHECK(late.item<float>() == 1600 * 1600 * round);
  }
}

TEST_ON_EACH_GPU("small uploads to one target keep their order, past the mapped buffers' size") {
  const Tensor target = zeros({30000}, {.device = device});
  for (int round = 0; round < 6; ++round) {
    for (int index = 1; index <= 4; ++index) {
      target.slice(0, 0, 30000 / index)
          .copy_(full({30000 / index}, round + index, {DType::Float32}));
    }
    CHECK(near(sum(target), {30000.0 * (round + 1) + 15000 + 10000 + 7500}));
  }
}

TEST_CASE("a host routine gets a moving input's own address, which it may keep") {
  static const void* seen_address = nullptr;
  constexpr Kernel::Prepare prepare = [](const Launch&) {
    return Routine{[](const Arguments& arguments) { seen_address = arguments.inputs[0]; }};
  };
  static constexpr Kernel note_address{.name = "note_address",
                                       .implementations = {prepare, prepare, prepare}};
  const Tensor rows = ones({4, 64}, {.device = "sim:0"});
  const auto* first =
      static_cast<const float*>(RawAccess(rows.array().storage(), Access::Read).data());
  for (int index = 0; index < 4; ++index) {
    const Tensor row = rows.select(0, index);
    const Tensor results[] = {softmax(row, 0), cumsum(row, 0), zeros_like(row)};
    submit(note_address, {&row.array()}, {&results[2].array()}, std::int64_t{0});
    synchronize();
    CHECK(seen_address == first + 64 * index);
  }
}

TEST_ON_EACH_GPU("inputs that move between runs are read at their own addresses and alignments") {
  Cases cases(1);
  const Tensor rows = cases.values({12, 7, 9});
  const Tensor on_device = rows.to(DType::Float32).to(device);
  const auto compute = [](const Tensor& all, std::int64_t index) {
    const Tensor x = all.select(0, index);
    return matmul(softmax(x, 1), x.slice(0, 1, 7).transpose(0, 1)) + x.slice(1, 3, 9);
  };
  for (const std::int64_t index : {0, 4, 8, 8, 4, 1, 5, 9, 9, 0}) {
    CHECK(matches(compute(on_device, index), compute(rows, index)));
  }
}

}  // namespace spool::test
