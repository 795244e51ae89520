#include "member.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <typeinfo>

#include "spool/kernels/map.h"
#include "spool/ops.h"
#include "spool/queue.h"
#include "spool/watch.h"

namespace spool::parallel {
namespace {

using Kind = Message::Kind;

// A sum over the replicas is no longer any one replica's, and is never recorded. Nor does a
// checkpoint see its launches, whose scalars differ from run to run.
struct OutsideShard {
  ~OutsideShard() { exchange_launch_filter(filter); }

  LaunchFilter* filter = exchange_launch_filter(nullptr);
  ShardScope scope{nullptr};
  NoGrad no_grad;
};

bool any_is(const Meeting& meeting, Kind kind) {
  return std::ranges::count(meeting, kind, &Message::kind) > 0;
}

bool same_purpose(const Message& a, const Message& b) {
  return a.kind == b.kind && a.label == b.label && a.dtype == b.dtype && a.count == b.count;
}

std::string purpose(const Message& message) {
  if (message.kind != Kind::Sum) return message.label;
  return fmt::format("{}, a sum of {} {}", message.label, message.count, to_string(message.dtype));
}

// What the replicas with samples are at. If all are idle, they are at the same mark.
const Message& common_purpose(const Seat& seat, const Meeting& meeting) {
  const auto works = [](const Message& message) { return message.kind != Kind::Idle; };
  const auto first = std::ranges::find_if(meeting, works);
  if (first == meeting.end()) return meeting[0];
  const auto agrees = [&](const Message& message) {
    return !works(message) || same_purpose(message, *first);
  };
  if (std::ranges::all_of(meeting, agrees)) return *first;
  Notes notes;
  for (int rank = 0; rank < seat.size(); ++rank) {
    if (works(meeting[rank])) notes.push_back({seat.names[rank], purpose(meeting[rank])});
  }
  notes.push_back({"fix",
                   "make every replica call the same batch norms and losses, in the same "
                   "order, whatever its samples hold"});
  throw CollectiveError("the replicas are at different collectives.", std::move(notes));
}

Message sum_message(Kind kind, const std::string& label, const Array& values) {
  return {.kind = kind,
          .label = label,
          .dtype = values.dtype(),
          .count = values.numel(),
          .values = values};
}

std::int64_t tally_of(const Meeting& meeting) {
  std::int64_t tally = 0;
  for (const Message& message : meeting) tally += message.numbers[0];
  return tally;
}

// Without the line: replicas may come to one layer by different ways.
std::string label_of_op(bool backward) {
  return (backward ? "the backward of " : "") +
         to_string(Origin{context().origin.op, context().origin.module});
}

std::string lost_term(const std::string& who) {
  return fmt::format("{} could not compute its part of a sum, so all gave up this call.", who);
}

// A rank that runs out of memory skips the launches that need what is missing, and runs the rest.
void check_no_term_skipped(const Seat& seat, const Meeting& meeting) {
  const auto first = std::ranges::find(meeting, Kind::Term, &Message::kind);
  for (auto other = first; other != meeting.end(); ++other) {
    if (other->kind != Kind::Term || other->count == first->count) continue;
    const auto ahead = other->count > first->count ? other : first;
    throw OtherFailed(lost_term(seat.names[ahead - meeting.begin()]),
                      {{"fix", "it most likely ran out of memory: use a smaller batch"}});
  }
}

template <class... Types>
void rethrow_with_note(const std::exception& error, const std::string& note) {
  ((typeid(error) == typeid(Types) ? throw Types(error.what() + note) : void()), ...);
}

}  // namespace

Member::Member(std::unique_ptr<Communicator> communicator)
    : copies(communicator->seat().device), communicator_(std::move(communicator)) {
  replica = seat().rank;
  replicas = seat().size();
}

void Member::perform(const char* label, const std::function<void()>& body) {
  counts_.clear();
  idle_ = false;
  abandoned_.reset();
  sums_planned_ = last_delivered_ = 0;
  try {
    body();
    flush();
    mark(fmt::format("the end of {}", label));
    communicator_->end_call();
  } catch (const OtherFailed& failure) {
    abandoned_ = failure;
    leave_after_failure({});
    throw;
  } catch (Error& error) {
    leave_after_failure(error.what());
    if (dynamic_cast<const CollectiveError*>(&error) == nullptr) {
      error.add_note({"thrown by", describe_place()});
    }
    throw;
  } catch (const std::exception& error) {
    leave_after_failure(error.what());
    rethrow_with_note<std::runtime_error, std::logic_error, std::invalid_argument,
                      std::out_of_range>(error, "\n  thrown by  " + describe_place());
    throw;
  } catch (...) {
    leave_after_failure("an exception of an unknown type");
    throw;
  }
}

void Member::leave_after_failure(const std::string& reason) noexcept {
  // The first error is the one to report.
  const auto attempt = [](const auto& action) {
    try {
      action();
    } catch (...) {  // NOLINT(bugprone-empty-catch)
    }
  };
  copies.clear();
  attempt([&] { finish_sums(); });
  attempt(flush);
  // That flush may have stopped at another device, and no launch may outlive this member.
  if (sums_planned_ > 0 && last_planned_.defined()) {
    attempt([&] { const RawAccess runs_it(last_planned_.storage(), Access::Read); });
  }
  attempt(
      [&] { attend({.kind = Kind::Failed, .label = "the end of a failed call", .text = reason}); });
  communicator_->end_call();
}

std::string Member::describe_place() const {
  if (counts_.empty()) return seat().names[replica];
  return fmt::format("{}, with {} of the {} samples (dealt as {}){}", seat().names[replica],
                     counts_[replica], total, fmt::join(counts_, " + "),
                     first > 0 ? fmt::format("; its row 0 is row {} of the batch", first) : "");
}

void Member::take_place(const Numbers& counts) {
  counts_ = counts;
  count = counts[replica];
  first = std::accumulate(counts.begin(), counts.begin() + replica, std::int64_t{0});
  total = std::accumulate(counts.begin(), counts.end(), std::int64_t{0});
  // An empty batch runs on the first replica, as it would on one device.
  const auto busy = [](std::int64_t samples) { return samples > 0; };
  lead = total == 0 ? 0 : static_cast<int>(std::ranges::find_if(counts, busy) - counts.begin());
  working_ = std::max(1, static_cast<int>(std::ranges::count_if(counts, busy)));
  idle_ = count == 0 && replica != lead;
}

// All see the same meeting, so all give up the call at the same one, and then meet no more.
Meeting Member::attend(const Message& message) {
  const std::lock_guard lock(attending_);
  if (abandoned_) throw OtherFailed(*abandoned_);
  try {
    Meeting meeting = meet(*communicator_, message);
    check_no_term_skipped(seat(), meeting);
    return meeting;
  } catch (const OtherFailed& failure) {
    abandoned_ = failure;
    throw;
  }
}

// Meets again while others are only passing by with an offer, or have yet to learn of a sum.
Meeting Member::agree(const Message& message) {
  for (;;) {
    Meeting meeting = attend(message);
    if (const auto term = std::ranges::find(meeting, Kind::Term, &Message::kind);
        term != meeting.end()) {
      catch_up(term->count);
      continue;
    }
    if (message.kind == Kind::Offer) return meeting;
    if (any_is(meeting, Kind::Offer)) continue;
    common_purpose(seat(), meeting);
    if (message.kind != Kind::Sum || !any_is(meeting, Kind::Idle)) return meeting;
  }
}

// Another rank runs its plan earlier than this one would, perhaps to print a value.
void Member::catch_up(std::int64_t number) {
  flush();
  if (last_delivered_ < number) throw CollectiveError(lost_term(seat().names[replica]));
}

Meeting Member::deliver(std::int64_t number, std::string term) {
  const Message message{.kind = Kind::Term,
                        .label = label_of_op(context().origin.backward),
                        .count = number,
                        .text = std::move(term)};
  for (;;) {
    Meeting meeting = attend(message);
    if (std::ranges::count(meeting, Kind::Term, &Message::kind) < replicas) continue;
    last_delivered_ = number;
    return meeting;
  }
}

void Member::plan_sums_if_all_can() {
  const auto on_cpu = [](const Message& message) { return message.numbers[0] != 0; };
  plans_sums_ = std::ranges::all_of(mark("the start-up", {seat().device.is_cpu()}), on_cpu);
}

Meeting Member::mark(const std::string& label, Numbers numbers, std::string text) {
  if (idle_) return follow(label);
  return agree({.label = label, .numbers = std::move(numbers), .text = std::move(text)});
}

Meeting Member::follow(const std::string& label) {
  for (;;) {
    Meeting meeting = agree({.kind = Kind::Idle, .label = label});
    const Message& theirs = common_purpose(seat(), meeting);
    if (theirs.kind != Kind::Sum) return meeting;
    start(theirs.label, zeros({theirs.count}, {theirs.dtype, seat().device}).array(), 0);
    finish_sums();
  }
}

Shard::Sum Member::start(const std::string& label, const Array& values, std::int64_t tally) {
  if (replicas == 1) return {values, tally};
  const OutsideShard outside;
  const Summand summand = communicator_->prepare(values);
  Message message = sum_message(Kind::Sum, label, values);
  message.numbers = {tally};
  const Meeting meeting = agree(message);
  return {values.numel() == 0 ? values : communicator_->start_sum(summand, meeting),
          tally_of(meeting)};
}

// They agree on the sum now, where a mismatch can be thrown at the user's line.
Shard::Sum Member::plan(const std::string& label, const Array& values, std::int64_t tally) {
  const OutsideShard outside;
  Message message = sum_message(Kind::Sum, label, values);
  message.numbers = {tally};
  const Meeting meeting = agree(message);
  last_planned_ = queue_planned_sum(values, *this, ++sums_planned_);
  return {last_planned_, tally_of(meeting)};
}

void Member::finish_sums() {
  const std::lock_guard lock(attending_);
  communicator_->finish_sums();
}

Array Member::start_sum(const std::string& label, const Array& values) {
  return start(label, values, 0).values;
}

std::optional<Array> Member::offer_sum(const std::string& label, const Array& values) {
  const OutsideShard outside;
  const Summand summand = communicator_->prepare(values);
  const Message offer = sum_message(Kind::Offer, label, values);
  const Meeting meeting = agree(offer);
  const auto matches = [&](const Message& other) { return same_purpose(other, offer); };
  if (!std::ranges::all_of(meeting, matches)) return std::nullopt;
  ++early_buckets;
  return communicator_->start_sum(summand, meeting);
}

Shard::Sum Member::all_reduce(const Array& values, std::int64_t tally) {
  const std::string label = label_of_op(in_backward);
  const Array flat = *values.try_reshape({values.numel()});
  const bool planned = plans_sums_ && working_ == replicas && fits_in_plan(flat, replicas);
  Sum sum = planned ? plan(label, flat, tally) : start(label, flat, tally);
  if (!planned) finish_sums();
  sum.values = *sum.values.try_reshape(values.shape());
  return sum;
}

Tensor Member::broadcast(const std::string& label, const Tensor& tensor, int root) {
  const OutsideShard outside;
  const DType wide = kernels::compute_type(tensor.dtype());
  const Tensor term = replica == root ? tensor.to(wide).clone() : zeros_like(tensor, {wide});
  const Tensor sum(start_sum(label, term.reshape({term.numel()}).array()));
  finish_sums();
  return sum.reshape(tensor.shape()).to(tensor.dtype());
}

void Member::check_links() {
  constexpr std::int64_t width = 256;
  const auto expected = [](std::int64_t at) { return static_cast<float>(at * 7919 % 65521 + 1); };
  std::vector<float> pattern(replicas * width);
  for (std::int64_t at = replica * width; at < (replica + 1) * width; ++at)
    pattern[at] = expected(at);
  const Tensor sum(start_sum("the link check", tensor(pattern, {.device = seat().device}).array()));
  finish_sums();
  pattern = sum.to_vector<float>();
  for (std::int64_t at = 0; at < std::ssize(pattern); ++at) {
    if (pattern[at] == expected(at)) continue;
    throw CollectiveError(
        fmt::format("the {} link from {} to {} delivers wrong data.", communicator_->name(),
                    seat().names[at / width], seat().names[replica]),
        {{"got", fmt::format("{} where {} was sent", pattern[at], expected(at))},
         {"fix",
          "try the other Options::transport; with NCCL try NCCL_P2P_DISABLE=1, and look at "
          "the machine's IOMMU and ACS settings"}});
  }
}

}  // namespace spool::parallel
