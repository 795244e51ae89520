// Every rank runs these tests, under mpirun.

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <future>
#include <thread>

#include "parallel/training.h"
#include "ranks/world.h"

using namespace spool;
using namespace spool::test;
using parallel::DataParallel;
using parallel::own;

TEST_CASE("50 steps on ranks match one device") {
  REQUIRE(get_world().size() > 1);
  const Tensor expected = train_on_one_cpu(50);
  for (const int way : {0, 1, 2}) {
    const nn::Module model = small_model();
    if (get_world().rank() > 0)
      model.get_tensor("5.weight").detach().add_(1);  // Rank 0's model wins.
    const DataParallel wide(model, get_world(), {.bucket_bytes = 16});
    const Step sharded = [&](optim::Optimizer& adam, const io::Batch& batch) {
      const Tensor rows =
          parallel::own_batches(get_world(), batch.x.size(0), 0, {.batch_size = 99})[0];
      return wide.step(adam,
                       {own(index_select(batch.x, 0, rows)), own(index_select(batch.y, 0, rows))},
                       classify(model));
    };
    CHECK(matches(train(model, 50,
                        way == 0   ? ordinary_step(wide)
                        : way == 1 ? replicated_step(wide)
                                   : sharded),
                  expected, 1e-4));
  }
}

TEST_CASE("ranks on simulated devices, all or some, match one device" *
          doctest::skip(!has(DeviceType::Sim))) {
  const Tensor expected = train_on_one_cpu(6);
  for (const bool mixed : {false, true}) {
    const nn::Module model = small_model(mixed && get_world().rank() == 0 ? "cpu" : "sim:0");
    const DataParallel wide(model, get_world(), {.bucket_bytes = 16});
    CHECK(matches(train(model, 6, replicated_step(wide)), expected, 1e-4));
  }
}

TEST_CASE("the sampler gives each sample to one rank") {
  const DataParallel wide(nn::Sequential(), get_world());
  std::vector<int> seen;
  for (const Tensor& rows :
       parallel::own_batches(get_world(), 9, 3, {.batch_size = 4, .shuffle = true})) {
    const Tensor all =
        wide.apply({own(rows)}, [](const parallel::Part& part) { return std::vector{part[0]}; })[0];
    for (const int row : all.to_vector<int>()) seen.push_back(row);
  }
  CHECK_FALSE(std::ranges::is_sorted(seen));
  std::ranges::sort(seen);
  CHECK(seen == arange(9).to_vector<int>());
}

TEST_CASE("ranks learn which parameter differs, and of each other's errors") {
  const DataParallel unequal(nn::Linear(2, get_world().rank() == 1 ? 4 : 3), get_world());
  CHECK_ERROR(CollectiveError, unequal(ones({4, 2})), "'weight', float32 [3, 2]",
              "'weight', float32 [4, 2]", "rank 1");

  const nn::Module model = small_model();
  optim::Adam adam(model);
  const DataParallel wide(model, get_world());
  const std::vector<double> before = values_of(model);
  const io::Batch batch = batch_of(6);
  CHECK_ERROR(
      Error,
      wide.step(adam, {batch.x, get_world().rank() == 1 ? batch.y + 3 : batch.y}, classify(model)),
      "cross_entropy", "rank 1");
  CHECK(values_of(model) == before);
  replicated_step(wide)(adam, batch);
  CHECK(values_of(model) != before);
  CHECK_ERROR(Error, get_world().on_first([] { throw FileError("the disk is full."); }),
              "the disk is full", "rank 0");
}

TEST_CASE("ranks may run their plans at different times") {
  const nn::Module alone = small_model();
  const io::Batch batch = batch_of(7);
  cross_entropy(alone(batch.x), batch.y).backward();
  for (const int way : {0, 1, 2, 3}) {
    CAPTURE(way);
    const nn::Sequential model = small_model();
    const DataParallel wide(model, get_world());
    set_eager(way == 2 && get_world().rank() == 1);
    wide.backward({batch.x, batch.y}, [&](const parallel::Part& part) {
      Tensor x = part[0];
      for (int layer = 0; layer < std::ssize(model); ++layer) {
        x = model[layer](x);
        const auto read = [&] { x.to_vector<float>(); };
        if (way == 0 && layer == 1 + part.replica) read();
        if (way == 1 && part.replica == 1) std::async(std::launch::async, read).get();
      }
      const Tensor unused = batch_sum(x);
      if (way == 3 && part.replica == 0) CHECK(std::isfinite(unused.item<float>()));
      return cross_entropy(x, part[1]);
    });
    set_eager(false);
    check_same_gradients(model, alone);
    CHECK(matches(all_values(model), all_values(alone)));
  }
}

TEST_CASE("a checkpoint may hold a batch norm") {
  check_checkpointed(DataParallel(small_model(), get_world()));
}

TEST_CASE("a batch norm does not end the plan") {
  const nn::Module model = small_model();
  const DataParallel wide(model, get_world());
  wide.apply({batch_of(6).x}, [&](const parallel::Part& part) {
    const Tensor y = model(part[0]);
    synchronize();
    for (const char* kernel : {"conv", "all_reduce", "matmul"}) {
      CHECK(last_plan().find(kernel) != std::string::npos);
    }
    return std::vector{y};
  });
}

TEST_CASE("large gradients match one device") {
  const auto make = [] {
    manual_seed(2);
    return nn::Sequential(nn::Flatten(), nn::Linear(12, 3000), nn::Tanh(), nn::Linear(3000, 11));
  };
  for (const std::int64_t size : {1, 5}) {
    const nn::Module alone = make();
    const io::Batch batch = batch_of(size);
    cross_entropy(alone(batch.x), batch.y).backward();
    for (const std::size_t bucket_bytes : {1, 1 << 17, 1 << 23}) {
      const nn::Module model = make();
      DataParallel(model, get_world(), {.bucket_bytes = bucket_bytes})
          .backward({batch.x, batch.y}, classify(model));
      check_same_gradients(model, alone);
    }
  }
}

TEST_CASE("a gradient of several megabytes is summed whole") {
  constexpr int count = 700'001;
  const nn::Linear model(count, 1);
  const Tensor ramp = arange(count).to(DType::Float32);
  const Tensor x = (arange(4) + 1).to(DType::Float32).unsqueeze(1) * ramp;
  DataParallel(model, get_world()).backward({x}, [&](const parallel::Part& part) {
    return batch_sum(model(part[0]));
  });
  const bool same =
      model.get_tensor("weight").grad().to_vector<float>() == (ramp * 10).to_vector<float>();
  CHECK(same);
}

TEST_CASE("a rank that throws or fills its memory at any point changes no model") {
  const Tensor expected = train_on_one_cpu(3);
  const nn::Sequential model = small_model();
  const DataParallel wide(model, get_world(), {.timeout = std::chrono::seconds(30)});
  const bool victim = get_world().rank() == 1;
  int failures = 0;
  const Tensor result = train(model, 3, [&](optim::Optimizer& adam, const io::Batch& batch) {
    const std::vector<double> before = values_of(model);
    const io::Batch other = batch_of(6);
    for (int layer = 0; layer < std::ssize(model); ++layer) {
      const auto throwing = [&](const parallel::Part& part) {
        Tensor x = part[0];
        for (int index = 0; index < std::ssize(model); ++index) {
          x = model[index](x);
          if (victim && index == layer) throw ValueError("planted.");
        }
        return cross_entropy(x, part[1]);
      };
      CHECK_ERROR(Error, wide.step(adam, {other.x, other.y}, throwing), "planted", "rank 1");
      CHECK(values_of(model) == before);
    }
    for (std::size_t room = 256;; room += 256, ++failures) {
      synchronize();
      empty_cache();
      if (victim) set_memory_limit("cpu", memory_stats().reserved + room);
      try {
        Tensor loss = replicated_step(wide)(adam, batch);
        set_memory_limit("cpu", 0);
        return loss;
      } catch (const Error& error) {
        set_memory_limit("cpu", 0);
        REQUIRE(std::string(error.what()).find("memory") != std::string::npos);
        REQUIRE(values_of(model) == before);
      }
    }
  });
  CHECK(failures > 10);
  CHECK(matches(result, expected, 1e-4));
}

TEST_CASE("rank 0 writes the files, and no rank reads a stale one") {
  const int rank = get_world().rank();
  const auto path = [](const std::string& name) {
    return std::filesystem::temp_directory_path() / ("spool-ranks-" + std::to_string(getppid())) /
           name;
  };
  const auto dawdle = [&] {
    if (rank == 0) std::this_thread::sleep_for(std::chrono::milliseconds(50));
  };
  get_world().on_first([&] { std::filesystem::create_directory(path("")); });

  dawdle();
  io::write_npy(tensor(rank + 10), path("all.npy"));
  CHECK(std::filesystem::exists(path("all.npy")));
  CHECK(io::read_npy(path("all.npy")).item<int>() == 10);

  // Rank 0 changes it alone, behind a test of the rank.
  get_world().on_each([] {});
  if (rank == 0) {
    const Tensor old = io::read_npy(path("all.npy"));
    dawdle();
    io::write_npy(old + 1, path("all.npy"));
  }
  CHECK(io::read_npy(path("all.npy")).item<int>() == 11);

  const nn::Module model = small_model();
  const std::vector<double> saved = values_of(model);
  if (rank > 0) model.get_tensor("5.bias").detach().add_(1);
  dawdle();
  io::save_checkpoint(model, {}, path("model.safetensors"));
  io::load_checkpoint(model, {}, path("model.safetensors"));
  CHECK(values_of(model) == saved);
  CHECK_ERROR(FileError, io::save(model, path("missing/model.safetensors")), "cannot write");

  // A file that rank 0 does not write is not lost, with on_each or without.
  const auto own_file = [&](int owner, const char* way) {
    return path(std::to_string(owner) + way);
  };
  io::write_npy(tensor(rank), own_file(rank, "plain"));
  get_world().on_each([&] { io::write_npy(tensor(rank), own_file(rank, "each")); });
  for (int owner = 0; owner < get_world().size(); ++owner) {
    for (const char* way : {"plain", "each"}) {
      CHECK(io::read_npy(own_file(owner, way)).item<int>() == owner);
    }
  }
  get_world().on_first([&] { std::filesystem::remove_all(path("")); });
}

// These two end the job, so each has a run of its own.

TEST_CASE("stalled" * doctest::skip()) {
  const nn::Module model = small_model();
  const DataParallel wide(model, get_world(), {.timeout = std::chrono::seconds(2)});
  const std::vector<double> before = values_of(model);
  if (get_world().rank() == 1) std::this_thread::sleep_for(std::chrono::minutes(1));
  CHECK_ERROR(CollectiveError, wide(batch_of(4).x), "stalled  rank 1");
  CHECK(values_of(model) == before);
}

TEST_CASE("killed" * doctest::skip()) {
  const nn::Module model = small_model();
  optim::Adam adam(model);
  const DataParallel wide(model, get_world());
  wide.step(adam, {batch_of(4).x}, [&](const parallel::Part& part) {
    if (part.replica == 1) std::raise(SIGKILL);
    return batch_mean(model(part[0]));
  });
  FAIL("a step ended without one of its ranks");
}
