// The real NCCL between ranks that share one GPU. NCCL reads its settings once in a process, so
// this case runs alone: --no-skip -tc=nccl

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <utility>

#include "parallel/training.h"
#include "ranks/world.h"

namespace spool::test {
namespace {

/// Call it before MPI starts its threads.
void set_nccl_environment(const std::string& process_name, const std::string& log_path) {
  const std::pair<const char*, std::string> variables[] = {
      // NCCL refuses two ranks on one GPU unless it takes them for different hosts.
      {"NCCL_HOSTID", process_name},
      // They then communicate through sockets, on loopback only.
      {"NCCL_SOCKET_IFNAME", "=lo"},
      {"NCCL_NET", "Socket"},
      {"NCCL_NET_PLUGIN", "none"},
      {"NCCL_IB_DISABLE", "1"},
      {"NCCL_RAS_ENABLE", "0"},
      {"NCCL_MNNVL_ENABLE", "0"},
      {"NCCL_DEBUG", "INFO"},
      {"NCCL_DEBUG_SUBSYS", "INIT,COLL"},
      {"NCCL_DEBUG_FILE", log_path}};
  for (const auto& [name, value] : variables) setenv(name, value.c_str(), 1);
  unsetenv("NCCL_COMM_ID");  // It would override the interface.
}

/// The lines of NCCL's log that record an all-reduce among `rank_count` ranks.
int count_all_reduces(const std::string& log_path, int rank_count) {
  const std::string size_field = "[nranks=" + std::to_string(rank_count) + "]";
  std::ifstream log(log_path);
  int count = 0;
  for (std::string line; std::getline(log, line);) {
    count += line.find("AllReduce: opCount") != std::string::npos &&
             line.find(size_field) != std::string::npos;
  }
  return count;
}

}  // namespace

TEST_CASE("nccl" * doctest::skip()) {
  const std::string process_name = "spool-nccl-" + std::to_string(getpid());
  const std::string log_path = std::filesystem::temp_directory_path() / (process_name + ".log");
  set_nccl_environment(process_name, log_path);
  const parallel::World& world = get_world();
  REQUIRE(world.size() > 1);
  if (best_device().is_cpu() || parallel::nccl_version().starts_with("not available")) {
    MESSAGE("Skipped: the device is ", to_string(best_device()), " and NCCL is ",
            parallel::nccl_version());
    return;
  }
  INFO("An exception leaves NCCL's log in ", log_path);

  constexpr int step_count = 10;
  const Tensor expected = train_on_one_cpu(step_count);
  for (const bool replicated : {false, true}) {
    CAPTURE(replicated);
    const nn::Module model = small_model(best_device());
    const parallel::DataParallel parallel_model(model, world,
                                                {.transport = parallel::Transport::Nccl,
                                                 .timeout = std::chrono::seconds(20),
                                                 .bucket_bytes = 16});
    const Step step = replicated ? replicated_step(parallel_model) : ordinary_step(parallel_model);
    const Tensor actual = train(model, step_count, [&](auto& optimizer, const io::Batch& batch) {
      const int previous_count = count_all_reduces(log_path, world.size());
      Tensor loss = step(optimizer, batch);
      synchronize();
      CHECK(count_all_reduces(log_path, world.size()) > previous_count);
      return loss;
    });
    CHECK(matches(actual, expected, 1e-4));
    CHECK(parallel_model.report().transport == "NCCL");
  }
  MESSAGE("NCCL ", parallel::nccl_version(), " logged ", count_all_reduces(log_path, world.size()),
          " all-reduces on rank ", world.rank());
  std::filesystem::remove(log_path);
}

}  // namespace spool::test
