#pragma once

#include <functional>
#include <mutex>
#include <optional>

#include "communicator.h"
#include "copies.h"
#include "planned_sum.h"
#include "spool/shard.h"

namespace spool::parallel {

/// Sets the thread's shard for its lifetime.
class ShardScope {
 public:
  explicit ShardScope(Shard* shard) : outer_(std::exchange(current_shard, shard)) {}
  ~ShardScope() { current_shard = outer_; }
  ShardScope(const ShardScope&) = delete;
  ShardScope& operator=(const ShardScope&) = delete;

 private:
  Shard* outer_;
};

/// One replica as it lasts from call to call, and its side of every collective. All replicas go
/// through the same meetings, so when one fails the others learn it at their next.
class Member final : public Shard, private Courier {
 public:
  explicit Member(std::unique_ptr<Communicator> communicator);

  const Seat& seat() const { return communicator_->seat(); }
  Communicator& communicator() const { return *communicator_; }

  /// Runs `body` and meets the others at its end. If it throws on one replica, it throws on all.
  void perform(const char* label, const std::function<void()>& body);

  /// Takes its place in a batch of which each replica has that many samples.
  void take_place(const Numbers& counts);

  bool has_samples() const { return !idle_; }

  /// How many replicas have samples.
  int working() const { return working_; }

  /// Waits until all are here. Meanwhile a replica without samples adds zeros to the others' sums,
  /// and its own message is empty.
  Meeting mark(const std::string& label, Numbers numbers = {}, std::string text = {});

  Sum all_reduce(const Array& values, std::int64_t tally) override;
  void pass_on_split(const Request& request) const override;

  /// Starts a sum of flat `values`, whose result may be used after finish_sums().
  Array start_sum(const std::string& label, const Array& values);

  /// The same, but only if all the others make this offer too.
  std::optional<Array> offer_sum(const std::string& label, const Array& values);
  void finish_sums();

  /// The tensor that replica `root` gives. The others give one of the same shape and dtype.
  Tensor broadcast(const std::string& label, const Tensor& tensor, int root);

  /// Sends a known pattern from every replica to every other.
  void check_links();

  /// Among ranks: from now on small sums are launches in the plan, if all are on CPUs. Threads
  /// cannot do that, since one that waits inside a plan would keep the others from its queue.
  void plan_sums_if_all_can();

  bool among_cpu_ranks() const { return plans_sums_; }

  Copies copies;
  std::atomic<std::uint64_t> early_buckets = 0;

 private:
  Meeting attend(const Message& message);
  Meeting agree(const Message& message);
  Meeting deliver(std::int64_t number, std::string term) override;
  void catch_up(std::int64_t number);
  Sum plan(const std::string& label, const Array& values, std::int64_t tally);
  Sum start(const std::string& label, const Array& values, std::int64_t tally);
  Meeting follow(const std::string& label);
  void leave_after_failure(const std::string& reason) noexcept;
  std::string describe_place() const;

  std::unique_ptr<Communicator> communicator_;
  Numbers counts_;
  int working_ = 1;
  bool idle_ = false;

  bool plans_sums_ = false;
  std::int64_t sums_planned_ = 0;  // In this call.
  Array last_planned_;
  std::atomic<std::int64_t> last_delivered_ = 0;

  // A thread that reads one of this rank's results runs its plan, and so attends meetings too.
  std::mutex attending_;
  std::optional<OtherFailed> abandoned_;  // User code may catch it and carry on.
};

}  // namespace spool::parallel
