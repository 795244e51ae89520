#include "team.h"

#include <fmt/core.h>

#include <algorithm>

#include "spool/queue.h"
#include "spool/runtime.h"

namespace spool::parallel {
namespace {

// A replica's own error tells more than a stall, and either tells more than the news of them.
int distance_from_cause(const Workers::Outcome& outcome) {
  if (!outcome.error) return 3;
  try {
    std::rethrow_exception(outcome.error);
  } catch (const OtherFailed&) {
    return 2;
  } catch (const CollectiveError&) {
    return 1;
  } catch (...) {
    return 0;
  }
}

}  // namespace

void check_options(const Options& options) {
  const double seconds = options.timeout.count();
  if (seconds >= 1e-3 && seconds <= Seconds(std::chrono::weeks(1)).count()) return;
  throw ValueError(
      fmt::format("the timeout must be from a millisecond to a week, not {} s.", seconds));
}

Team::Team(const nn::Module& model, std::vector<Device> devices, const Options& options,
           std::function<Communicators()> connect)
    : model_(model), devices_(std::move(devices)), options_(options), connect_(std::move(connect)) {
  check_options(options);
  const auto lock = begin_call();
}

std::unique_lock<std::recursive_mutex> Team::begin_call() {
  if (context().slots != nullptr) {
    throw ValueError(
        "a replica cannot start a parallel call of its own.",
        {{"fix", "wrap only the outermost model, and call the model inside the replicas"}});
  }
  std::unique_lock lock(in_call_);
  const bool forked = workers_ != nullptr && !workers_->alive();
  if (!assembled_ || forked || member(0).communicator().broken()) assemble();
  return lock;
}

void Team::assemble() {
  assembled_ = false;
  Communicators communicators = connect_();
  workers_.reset();
  members_.clear();
  for (auto& communicator : communicators) {
    members_.push_back(std::make_shared<Member>(std::move(communicator)));
  }
  if (!has_other_ranks()) workers_ = std::make_unique<Workers>(static_cast<int>(members_.size()));
  run("the start-up", [among_ranks = has_other_ranks()](Member& member, std::size_t /*local*/) {
    member.communicator().connect();
    member.check_links();
    if (among_ranks) member.plan_sums_if_all_can();
  });
  assembled_ = true;
}

std::shared_ptr<const Inventory> Team::take_inventory() {
  if (inventory_ == nullptr || inventory_->structure != nn::structure_version()) {
    inventory_ = std::make_shared<Inventory>(model_);
  }
  const auto at_home = [&](const Tensor& tensor) { return tensor.device() == devices_[0]; };
  if (!std::ranges::all_of(inventory_->tensors, at_home)) model_.check_device(devices_[0]);
  return inventory_;
}

void Team::run(const char* label, Job job) {
  auto perform = [label, job = std::move(job), members = members_, caller = context(),
                  eager = is_eager()](int local) {
    const ContextScope scope(caller);
    Member& member = *members[local];
    member.perform(label, [&] {
      flush();  // A failed sum spoils its plan, which must hold none of the caller's earlier work.
      if (is_eager() != eager) set_eager(eager);
      job(member, local);
    });
  };
  if (workers_ == nullptr) return perform(0);

  flush();
  workers_->start(std::move(perform));
  const std::vector<Workers::Outcome> outcomes = watch(label);
  const Workers::Outcome cause = std::ranges::min(outcomes, {}, distance_from_cause);
  if (cause.error) std::rethrow_exception(cause.error);
}

// Replicas that wait for another time out by themselves. This is for when none is left to wait.
std::vector<Workers::Outcome> Team::watch(const char* label) {
  Communicator& communicator = member(0).communicator();
  const Seconds glance = std::min(options_.timeout, Seconds(0.25));
  std::uint64_t meetings = communicator.meetings();
  auto last_meeting = Clock::now();
  while (!workers_->wait_for(glance)) {
    if (communicator.broken()) {
      workers_->wait_for(glance);
      break;
    }
    if (const std::uint64_t now = communicator.meetings(); std::exchange(meetings, now) != now) {
      last_meeting = Clock::now();
    }
    if (Clock::now() - last_meeting > 2 * options_.timeout) break;
  }

  std::vector<Workers::Outcome> outcomes = workers_->take_outcomes();
  std::vector<int> stuck;
  for (int local = 0; local < std::ssize(outcomes); ++local) {
    if (!outcomes[local].finished) stuck.push_back(local);
  }
  if (stuck.empty()) return outcomes;
  const CollectiveError stall =
      stall_error(communicator.seat(), fmt::format("the end of {}", label), stuck);
  communicator.give_up(stall);
  outcomes.push_back({false, std::make_exception_ptr(stall)});
  return outcomes;
}

Report Team::report() const {
  const std::lock_guard lock(in_call_);
  Report report{member(0).communicator().name(), samples_, 0, member(0).early_buckets};
  for (const auto& member : members_) report.copied_bytes += member->copies.copied_bytes();
  return report;
}

}  // namespace spool::parallel
