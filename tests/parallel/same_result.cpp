// Several devices give the result of one.

#include <algorithm>

#include "parallel/training.h"

using namespace spool;
using namespace spool::test;
using parallel::DataParallel;
using parallel::Part;

namespace {

using Loss = std::function<Tensor(const nn::Module&, const Tensor& x, const Tensor& y)>;

/// Compares the loss, gradients and buffers with one CPU's, in both ways to get them.
void check_loss(Device device, const std::function<nn::Module()>& make, const Loss& loss,
                const parallel::Options& options = {}) {
  const io::Batch batch = batch_of(7);
  const auto fresh = [&](Device home) {
    manual_seed(3);
    const nn::Module model = make();
    model.to(home);
    return model;
  };
  const nn::Module alone = fresh("cpu");
  const Tensor x = batch.x.clone().requires_grad_();
  const Tensor expected = loss(alone, x, batch.y);
  expected.backward();

  for (const bool on_replicas : {false, true}) {
    CAPTURE(on_replicas);
    const nn::Module model = fresh(device);
    const DataParallel wide(model, devices_of(device.type(), 3), options);
    const Tensor input = batch.x.clone().requires_grad_();
    const auto objective = [&](const Part& part) { return loss(model, part[0], part[1]); };
    const Tensor value = on_replicas ? wide.backward({input, batch.y}, objective)
                                     : wide.apply({input, batch.y}, [&](const Part& part) {
                                         return std::vector{objective(part)};
                                       })[0];
    if (!on_replicas) value.backward();
    CHECK(matches(value, expected));
    CHECK(matches(input.grad(), x.grad(), 1e-4));
    CHECK(matches(all_values(model), all_values(alone)));
    check_same_gradients(model, alone);
  }
}

nn::Module usual() { return small_model(); }

struct Experts : nn::Layer<Experts> {
  nn::Child<> norm = child("norm", nn::BatchNorm1d(2));
  nn::Child<> common = child("common", nn::Linear(6, 6));
  nn::Child<> rare = child("rare", nn::Linear(6, 6));
  nn::Child<> unused = child("unused", nn::Linear(6, 6));
  nn::Child<> last = child("last", nn::Linear(6, 1));

  Tensor forward(const Tensor& x, const Tensor& y) const {
    Tensor h = common(norm(x));
    const std::vector<int> classes = y.to_vector<int>();
    if (std::ranges::count(classes, 7) > 0) h = h + rare(h) * (y == 7).reshape({-1, 1, 1});
    return last(h);
  }
};

}  // namespace

TEST_ON_EACH_DEVICE("50 steps with BatchNorm and Dropout match one device, on 1 to 8 replicas") {
  const Tensor expected = train_on_one_cpu(50);
  for (int count = 1; count <= 8; ++count) {
    for (const bool replicated : {false, true}) {
      CAPTURE(count);
      CAPTURE(replicated);
      const nn::Module model = small_model(device);
      const DataParallel wide(model, devices_of(device.type(), count),
                              {.transport = parallel::Transport::Copy});
      CHECK(matches(train(model, 50, replicated ? replicated_step(wide) : ordinary_step(wide)),
                    expected, 1e-4));
    }
  }
}

TEST_CASE("replicas train without a race" * doctest::test_suite("threads")) {
  const Tensor expected = train_on_one_cpu(6);
  for (const DeviceType type : {DeviceType::Cpu, DeviceType::Sim}) {
    if (!has(type)) continue;
    for (const bool replicated : {false, true}) {
      const nn::Module model = small_model(Device(type));
      const DataParallel wide(model, devices_of(type, 3), {.bucket_bytes = 16});
      CHECK(matches(train(model, 6, replicated ? replicated_step(wide) : ordinary_step(wide)),
                    expected, 1e-4));
    }
  }
}

TEST_ON_EACH_DEVICE("a mean loss divides by the whole batch") {
  const DataParallel wide(nn::Sequential(), devices_of(device.type(), 2));
  const auto loss = [](const Part& part) {
    return std::vector{l1_loss(part[0], zeros_like(part[0]))};
  };
  CHECK(near(wide.apply({tensor<float>({1, 2, 3, 4, 10})}, loss)[0], {4.0}));
  CHECK(wide.report().samples == std::vector<std::int64_t>{3, 2});
}

TEST_ON_EACH_DEVICE("batch statistics span the replicas, also far from zero") {
  for (const float offset : {0.0F, 1e6F}) {
    const nn::BatchNorm1d norm(1);
    norm.to(device);
    const DataParallel wide(norm, devices_of(device.type(), 2));
    const Tensor x = tensor<float>({0, 2, 10, 12}).reshape({4, 1}) + offset;
    CHECK(near(wide(x), {-1.176697, -0.784464, 0.784464, 1.176697}));
    CHECK(near(norm.running_mean(), {0.6 + 0.1 * offset}));
    CHECK(near(norm.running_var(), {0.9 + 0.1 * 104 / 3}));
    CHECK(norm.get_tensor("num_batches_tracked").item<int>() == 1);
  }
}

TEST_ON_EACH_DEVICE("random numbers are those that one device draws") {
  const auto noisy = [](const Tensor& x, const Tensor& weight) {
    const TensorOptions here{.device = x.device()};
    return dropout(x, 0.5) + randn({x.size(0), 1}, here) + rand({}, here) +
           dropout(x.flatten(), 0.5).reshape(x.shape()) +
           sum(dropout(weight.to(x.device()), 0.5), 0);
  };
  const Tensor x = ones({5, 7});
  const Tensor weight = ones({2, 7}).requires_grad_();  // As many rows as one replica has samples.
  manual_seed(5);
  const Tensor expected = noisy(x, weight);
  const Tensor next = rand({});
  manual_seed(5);
  const DataParallel wide(nn::Sequential(), devices_of(device.type(), 2));
  const Tensor y = wide.apply({x, parallel::shared(weight)}, [&](const Part& part) {
    return std::vector{noisy(part[0], part[1])};
  })[0];
  CHECK(matches(y, expected));
  CHECK(matches(rand({}), next));
}

TEST_ON_EACH_DEVICE("the samples are followed to other axes") {
  const std::vector<std::function<Tensor(const Tensor&)>> blocks = {
      [](const Tensor& x) { return dropout(tanh(x.transpose(0, 2)), 0.5).transpose(0, 2); },
      [](const Tensor& x) {  // Tokens in the order [L * N, C].
        return dropout(x.permute({2, 0, 1}).reshape({-1, 2}), 0.5)
            .reshape({6, -1, 2})
            .transpose(0, 1);
      },
      [](const Tensor& x) {  // Two views of each sample.
        const std::vector<Tensor> views = dropout(cat({x, x * 2}), 0.5).chunk(2);
        return views[0] - views[1];
      },
      [](const Tensor& x) { return mean(x.permute({2, 0, 1}) * 2, 0); },
      [](const Tensor& x) { return x - batch_mean(x.transpose(0, 1), 1); }};
  const DataParallel wide(nn::Sequential(), devices_of(device.type(), 2));
  for (const std::int64_t size : {4, 7, 12}) {  // A replica's count is also another axis's size.
    for (std::size_t index = 0; index < blocks.size(); ++index) {
      CAPTURE(size);
      CAPTURE(index);
      const Tensor x = batch_of(size).x;
      manual_seed(5);
      const Tensor expected = blocks[index](x);
      manual_seed(5);
      const auto forward = [&](const Part& part) { return std::vector{blocks[index](part[0])}; };
      CHECK(matches(wide.apply({x}, forward)[0], expected));
    }
  }
}

TEST_ON_EACH_DEVICE("a checkpoint may hold a batch norm") {
  check_checkpointed(DataParallel(small_model(device), devices_of(device.type(), 3)));
}

TEST_ON_EACH_DEVICE("every kind of loss gives one device's gradients") {
  SUBCASE("ignored targets") {
    check_loss(device, usual, [](const nn::Module& model, const Tensor& x, const Tensor& y) {
      return cross_entropy(model(x), where(y == 0, -100, y));
    });
  }
  SUBCASE("class weights and smoothing") {
    check_loss(device, usual, [](const nn::Module& model, const Tensor& x, const Tensor& y) {
      CrossEntropyOptions options;
      options.weight = tensor<float>({1, 2, 5}).to(x.device());
      options.label_smoothing = 0.1;
      return cross_entropy(model(x), y, options);
    });
  }
  SUBCASE("a function of a loss, with a penalty on the parameters") {
    check_loss(device, usual, [](const nn::Module& model, const Tensor& x, const Tensor& y) {
      Tensor loss = sqrt(mse_loss(model(x), one_hot(y, 3).to(DType::Float32)));
      for (const Tensor& parameter : model.parameters()) loss = loss + 0.1 * sum(square(parameter));
      return loss;
    });
  }
  SUBCASE("batch_mean and batch_sum") {
    check_loss(device, usual, [](const nn::Module& model, const Tensor& x, const Tensor& y) {
      const Tensor output = model(x);
      return batch_sum(square(output - batch_mean(output, 0))) / batch_sum(y + 1);
    });
  }
  SUBCASE("a gradient penalty through BatchNorm") {
    check_loss(device, usual, [](const nn::Module& model, const Tensor& x, const Tensor& /*y*/) {
      const Tensor output = model(x);
      return batch_mean(
          square(grad(output, {x}, {.gradient = ones_like(output), .create_graph = true})[0]));
    });
  }
}

TEST_ON_EACH_DEVICE("tied, frozen, wide and float64 parameters, in small buckets") {
  const auto make = [] {
    const nn::Sequential model(nn::Linear(6, 6), nn::BatchNorm1d(2), nn::Linear(6, 6),
                               nn::Linear(6, 6), nn::Linear(6, 2800));
    model.set_tensor("2.weight", model.get_tensor("0.weight"));
    model.freeze({"3"});
    model.to(DType::Float64);
    return model;
  };
  check_loss(device, make,
             [](const nn::Module& model, const Tensor& x, const Tensor& /*y*/) {
               return batch_mean(square(model(x.to(DType::Float64))));
             },
             {.bucket_bytes = 64});
}

TEST_ON_EACH_DEVICE("a parameter that some replicas or none use") {
  const Tensor x = batch_of(6).x;
  const Tensor y = tensor<std::int64_t>({0, 0, 0, 7, 0, 0});
  const auto fresh = [](Device home) {
    manual_seed(1);
    const Experts model;
    model.to(home);
    return model;
  };
  const Experts alone = fresh("cpu");
  optim::SGD expected(alone, {.lr = 0.1, .weight_decay = 0.5});
  mean(square(alone(x, y))).backward();
  expected.step();

  for (const std::size_t bucket_bytes : {1, 1 << 20}) {
    const Experts model = fresh(device);
    const std::vector<double> before = values_of(*model.unused);
    optim::SGD sgd(model, {.lr = 0.1, .weight_decay = 0.5});
    const DataParallel wide(model, devices_of(device.type(), 3), {.bucket_bytes = bucket_bytes});
    wide.step(sgd, {x, y},
              [&](const Part& part) { return batch_mean(square(model(part[0], part[1]))); });
    check_same_gradients(model, alone);
    CHECK(matches(all_values(model), all_values(alone)));
    CHECK(values_of(*model.unused) == before);
    CHECK((wide.report().early_buckets > 0) == (bucket_bytes == 1));
  }
}

TEST_ON_EACH_DEVICE("the pieces make the same call by hand, and are differentiable") {
  for (const std::int64_t size : {2, 7}) {
    const nn::Module alone = small_model();
    const Tensor x = batch_of(size).x.requires_grad_();
    const Tensor expected = alone(x);
    (sum(square(expected)) + sum(expected)).backward();

    const std::vector<Device> devices = devices_of(device.type(), 4);
    const nn::Module model = small_model(device);
    const Tensor input = batch_of(size).x.requires_grad_();
    const std::vector<Tensor> outputs = parallel::parallel_apply(
        parallel::replicate(model, devices), parallel::scatter(input, devices));
    std::vector<Tensor> sums;
    for (std::size_t index = 0; index < outputs.size(); ++index) {
      CHECK(outputs[index].device() == devices[index]);
      sums.push_back(sum(outputs[index]));
    }
    const Tensor output = parallel::gather(outputs, "cpu");
    CHECK(matches(output, expected));
    (sum(square(output)) + parallel::reduce(sums, "cpu")).backward();
    CHECK(matches(input.grad(), x.grad(), 1e-4));
    check_same_gradients(model, alone);
  }
}

TEST_ON_EACH_DEVICE("two calls on one tape, accumulation, a retained tape and hooks") {
  const auto work = [](const nn::Module& model, const auto& call) {
    model.get_tensor("5.bias").register_hook([](const Tensor& gradient) { return gradient * 3; });
    const Tensor loss = sum(square(call(batch_of(4).x))) + sum(call(batch_of(2, 1).x));
    loss.backward({.retain_graph = true});
    loss.backward();
    CHECK_ERROR(AutogradError, loss.backward(), "same_result.cpp:");
  };
  const nn::Module alone = small_model();
  work(alone, alone);
  const nn::Module model = small_model(device);
  work(model, DataParallel(model, devices_of(device.type(), 3)));
  check_same_gradients(model, alone);
  CHECK(matches(all_values(model), all_values(alone)));
}

TEST_ON_EACH_DEVICE("replicas follow writes, new layers, modes and loaded state") {
  const nn::Sequential model = small_model(device);
  const DataParallel wide(model, devices_of(device.type(), 3));
  const Tensor x = batch_of(5).x.to(device);
  wide(x);
  model.eval();
  CHECK(matches(wide(x), model(x)));
  model.get_tensor("5.weight").detach().mul_(2);
  model.get_tensor("1.running_mean").add_(1);
  CHECK(matches(wide(x), model(x)));
  model.add(nn::Linear(3, 2));
  model.to(device);
  CHECK(matches(wide(x), model(x)));
  CHECK(wide(x.slice(0, 0, 0)).shape() == Shape{0, 2});
}

TEST_ON_EACH_DEVICE("the caller's modes hold in every worker") {
  const nn::Module model = small_model(device);
  const DataParallel wide(model, devices_of(device.type(), 3));
  std::atomic<int> in_mode = 0;
  const NoGrad no_grad;
  const Autocast autocast(Precision::Tf32);
  const Tensor y = wide.apply({batch_of(3).x}, [&](const Part& part) {
    in_mode += !context().grad_enabled && context().products.precision == Precision::Tf32 ? 1 : 0;
    return std::vector{model(part[0])};
  })[0];
  CHECK(in_mode == 3);
  CHECK_FALSE(y.requires_grad());
}

TEST_CASE("a steady step copies no model and allocates no device memory" *
          doctest::skip(!has(DeviceType::Sim))) {
  const std::vector<Device> devices = devices_of(DeviceType::Sim, 3);
  const nn::Module model = small_model(devices[0]);
  optim::Adam adam(model);
  const DataParallel wide(model, devices);
  const auto run = [&](int steps) {
    for (int step = 0; step < steps; ++step) replicated_step(wide)(adam, batch_of(6, step));
    std::vector<std::uint64_t> counts = {wide.report().copied_bytes};
    for (const Device device : devices) counts.push_back(memory_stats(device).system_allocations);
    return counts;
  };
  for (const Device device : devices) empty_cache(device);
  const auto warm = run(3);
  CHECK(warm[0] > 0);
  CHECK(run(30) == warm);
}
