// The code that calls NCCL, on simulated devices.

#include <cstdlib>

#include "nccl/strict_nccl.h"
#include "parallel/training.h"

using namespace spool;
using namespace spool::test;
using parallel::DataParallel;
using strict_nccl::controls;

namespace {

DataParallel over_nccl(const nn::Module& model, double seconds = 60) {
  setenv("SPOOL_NCCL_LIBRARY", "", 1);  // The empty name is this program.
  return {model,
          devices_of(DeviceType::Sim, 3),
          {parallel::Transport::Nccl, parallel::Seconds(seconds), 16}};
}

}  // namespace

TEST_CASE("training over NCCL matches one device and breaks no rule" *
          doctest::test_suite("threads")) {
  unsetenv("NCCL_SOCKET_IFNAME");
  const Tensor expected = train_on_one_cpu(11);
  for (const bool replicated : {false, true}) {
    const nn::Module model = small_model("sim:0");
    const DataParallel wide = over_nccl(model);
    CHECK(matches(train(model, 11, replicated ? replicated_step(wide) : ordinary_step(wide)),
                  expected, 1e-4));
    CHECK(wide.report().transport == "NCCL");
    CHECK(wide.report().early_buckets > 0);
  }
  CHECK(controls.sums > 0);
  CHECK(controls.violations == 0);
  CHECK(controls.open == 0);
  CHECK(std::string(std::getenv("NCCL_SOCKET_IFNAME")) == "=lo");
}

TEST_CASE("a checkpoint may hold a batch norm") {
  check_checkpointed(over_nccl(small_model("sim:0")));
}

TEST_CASE("a link that garbles, hangs or fails is named") {
  const nn::Module model = small_model("sim:0");
  controls.garbling_rank = 2;
  CHECK_ERROR(CollectiveError, over_nccl(model), "from replica 0 on sim:0 to replica 2 on sim:2",
              "wrong data");
  controls.garbling_rank = -1;

  const DataParallel wide = over_nccl(model, 1);
  const std::vector<double> before = values_of(model);
  controls.hanging_rank = 1;
  CHECK_ERROR(CollectiveError, wide(batch_of(3).x), "within 1 s", "replica 1 on sim:1");
  controls.hanging_rank = -1;
  controls.failing_rank = 2;
  CHECK_ERROR(CollectiveError, wide(batch_of(3).x), "NCCL failed", "replica 2 on sim:2",
              "remote error", "the peer has gone");
  controls.failing_rank = -1;
  CHECK(values_of(model) == before);
  CHECK(wide(batch_of(3).x).shape() == Shape{3, 3});
  CHECK(controls.open == 3);
  CHECK(controls.violations == 0);
  CHECK_ERROR(DeviceError, DataParallel(model, {"sim:0", "sim:0"}, {parallel::Transport::Nccl}),
              "a different CUDA device");
}
