#pragma once

// Several processes, started by mpirun or srun.

#include <functional>
#include <memory>

#include "spool/parallel/options.h"
#include "spool/tensor.h"

namespace spool::parallel {

class Communicator;
class RankFiles;

/// This process among the others. Make one at the top of main(), and use it on that thread. Without
/// a launcher it is the only rank, and MPI is never started.
///
/// On that thread, a file that rank 0 saves with spool::io is written by rank 0 alone, and no rank
/// loads it before that has ended.
class World {
 public:
  World() : World(Options().timeout) {}

  /// `file_timeout` is how long the other ranks wait for rank 0 at a file.
  explicit World(Seconds file_timeout);
  ~World();
  World(const World&) = delete;
  World& operator=(const World&) = delete;

  int rank() const { return rank_; }
  int size() const { return size_; }

  /// The supported GPU with this rank's number on its machine, or the CPU if there is none.
  Device device() const;

  /// Runs `work`, such as saving the model, on rank 0 alone. All call it, all wait for it, and if
  /// it throws, all throw.
  void on_first(const std::function<void()>& work, Seconds timeout = Options().timeout) const;

  /// The same, but it runs `work` on every rank, and each reads and writes its files by itself.
  void on_each(const std::function<void()>& work, Seconds timeout = Options().timeout) const;

  /// For the library.
  std::unique_ptr<Communicator> connect(Device device, Seconds timeout) const;

 private:
  void together(const char* label, const std::function<void()>& work, Seconds timeout) const;

  int rank_ = 0;
  int size_ = 1;
  int rank_on_host_ = 0;
  bool started_mpi_ = false;
  std::unique_ptr<RankFiles> files_;
};

struct SamplerOptions {
  std::int64_t batch_size = 1;  ///< Of all ranks together.
  bool shuffle = false;
  std::uint64_t seed = 0;
};

/// For each batch of one epoch over `size` samples, the int64 indices of this rank's part. The
/// parts join to the same batches for any number of ranks: no sample is dropped or repeated.
std::vector<Tensor> own_batches(const World& world, std::int64_t size, std::int64_t epoch,
                                const SamplerOptions& options, Where where = Where::current());

}  // namespace spool::parallel
