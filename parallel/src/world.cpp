#include "spool/parallel/world.h"

#include <fmt/core.h>

#include <cstdlib>

#include "deal.h"
#include "mpi_session.h"
#include "nccl_transport.h"
#include "rank_files.h"
#include "spool/generator.h"
#include "spool/gpu_availability.h"
#include "spool/ops.h"
#include "spool/runtime.h"
#include "team.h"

namespace spool::parallel {
namespace {

long number_in(const char* variable) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::strtol(text, nullptr, 10) : 0;
}

// While it lives, this thread's files are its own.
struct OwnFiles {
  ~OwnFiles() { shared_files = outer; }
  SharedFiles* outer = std::exchange(shared_files, nullptr);
};

}  // namespace

World::World(Seconds file_timeout) {
  check_options({.timeout = file_timeout});
  const long tasks = number_in("SLURM_STEP_NUM_TASKS");
  const bool launched = tasks > 1 || number_in("OMPI_COMM_WORLD_SIZE") > 1 ||
                        number_in("PMI_SIZE") > 1 || std::getenv("PMIX_RANK") != nullptr;
  if (!launched && !mpi::running()) return;
  const mpi::Place place = mpi::start();
  if (place.size < tasks) {
    throw CollectiveError(fmt::format("srun started {} tasks, but MPI sees {}.", tasks, place.size),
                          {{"fix", "start the program with srun --mpi=pmix"}});
  }
  rank_ = place.rank;
  size_ = place.size;
  rank_on_host_ = place.rank_on_host;
  started_mpi_ = true;
  if (size_ == 1) return;
  files_ = std::make_unique<RankFiles>(rank_, file_timeout);
  shared_files = files_.get();
}

World::~World() {
  if (shared_files == files_.get()) shared_files = nullptr;
  if (started_mpi_) mpi::finish();
}

Device World::device() const {
  const std::vector<Device> gpus = get_gpu_availability().supported_devices;
  return gpus.empty() ? Device() : gpus[rank_on_host_ % gpus.size()];
}

std::unique_ptr<Communicator> World::connect(Device device, Seconds timeout) const {
  if (size_ > 1) return mpi::connect(device, timeout);
  return std::move(peer_copy_communicators({device}, timeout)[0]);
}

void World::together(const char* label, const std::function<void()>& work, Seconds timeout) const {
  check_options({.timeout = timeout});
  const OwnFiles own_files;
  Member member(connect({}, timeout));
  member.perform(label, [&] {
    // The work may read what another rank has just saved, or replace what it is still reading.
    member.mark(fmt::format("the start of {}", label));
    work();
  });
}

void World::on_first(const std::function<void()>& work, Seconds timeout) const {
  together("on_first", rank_ == 0 ? work : [] {}, timeout);
}

void World::on_each(const std::function<void()>& work, Seconds timeout) const {
  together("on_each", work, timeout);
}

DataParallel::DataParallel(const nn::Module& model, const World& world, const Options& options,
                           Where where)
    : replicas_([&] {
        const OpScope scope("DataParallel", where);
        const NamedTensors state = model.state_dict();
        const Device device = state.empty() ? world.device() : state[0].second.device();
        if (world.size() == 1) return replicate(model, {device}, options);
        const bool with_nccl = wants_nccl(options.transport, {device}, true);
        return Replicas(std::make_shared<Team>(model, std::vector{device}, options, [=] {
          Team::Communicators one;
          one.push_back(mpi::connect(device, options.timeout));
          if (with_nccl) one[0] = nccl_over(std::move(one[0]));
          return one;
        }));
      }()) {}

std::vector<Tensor> own_batches(const World& world, std::int64_t size, std::int64_t epoch,
                                const SamplerOptions& options, Where where) {
  const OpScope scope("own_batches", where);
  if (size < 0 || epoch < 0 || options.batch_size < 1) {
    throw ValueError(
        fmt::format("own_batches cannot deal {} samples in batches of {} for epoch {}.", size,
                    options.batch_size, epoch));
  }
  Generator random({options.seed, static_cast<std::uint64_t>(epoch)});
  Context seeded = context();
  seeded.generator = &random;
  const ContextScope with_seed(seeded);
  const Tensor order = options.shuffle ? argsort(rand({size}, {DType::Float64}), 0) : arange(size);
  std::vector<Tensor> batches;
  for (std::int64_t start = 0; start < size;) {
    const std::int64_t count = std::min(options.batch_size, size - start);
    const Rows own = share_of(count, world.rank(), world.size());
    batches.push_back(order.slice(0, start + own.first, start + own.first + own.count));
    start += count;
  }
  return batches;
}

}  // namespace spool::parallel
