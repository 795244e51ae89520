#pragma once

#include <mutex>

#include "member.h"
#include "spool/context_scope.h"
#include "spool/parallel/data_parallel.h"
#include "workers.h"

namespace spool::parallel {

/// The replicas of one model that live in this process: several on worker threads, or the one of
/// this rank on the calling thread.
class Team : public std::enable_shared_from_this<Team> {
 public:
  using Communicators = std::vector<std::unique_ptr<Communicator>>;

  /// `local` is the member's position in this process.
  using Job = std::function<void(Member& member, std::size_t local)>;

  /// `connect` gives a communicator for each device. It is called again after a stall.
  Team(const nn::Module& model, std::vector<Device> devices, const Options& options,
       std::function<Communicators()> connect);

  const nn::Module& model() const { return model_; }
  const std::vector<Device>& devices() const { return devices_; }
  const Options& options() const { return options_; }

  /// Whether there are replicas in other processes.
  bool has_other_ranks() const { return member(0).replicas > std::ssize(devices_); }
  Member& member(std::size_t local) const { return *members_[local]; }

  /// Hold the result for the length of a call. It replaces members that a stall left behind.
  [[nodiscard]] std::unique_lock<std::recursive_mutex> begin_call();

  /// The model's tensors as they are now. Throws if any is not on the first device.
  std::shared_ptr<const Inventory> take_inventory();

  /// Runs the job on every member, in the caller's Context, and throws the first error.
  void run(const char* label, Job job);

  Report report() const;
  void note_samples(Numbers counts) { samples_ = std::move(counts); }

 private:
  void assemble();
  std::vector<Workers::Outcome> watch(const char* label);

  nn::Module model_;
  std::vector<Device> devices_;
  Options options_;
  std::function<Communicators()> connect_;

  mutable std::recursive_mutex in_call_;
  std::shared_ptr<const Inventory> inventory_;
  std::vector<std::shared_ptr<Member>> members_;
  std::unique_ptr<Workers> workers_;
  bool assembled_ = false;
  Numbers samples_;
};

void check_options(const Options& options);

}  // namespace spool::parallel
