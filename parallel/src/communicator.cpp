#include "communicator.h"

#include <fmt/core.h>

#include <bit>
#include <thread>

#include "spool/queue.h"

namespace spool::parallel {
namespace {

// The launch orders and counts the write. The library is called after it, with no queue locked.
Routine prepare_addresses(const Launch& /*launch*/) {
  return {[](const Arguments& arguments) {
    auto* summand = std::bit_cast<Summand*>(arguments.scalars[0].to<std::intptr_t>());
    summand->from = arguments.inputs[0];
    summand->to = arguments.outputs[0];
  }};
}

constexpr Kernel all_reduce_kernel{
    .name = "all_reduce",
    .implementations = {prepare_addresses, prepare_addresses, prepare_addresses}};

}  // namespace

Summand summand_in_memory(const Array& values) {
  Summand summand{values, Array::empty(values.shape(), values.dtype(), values.device())};
  submit(all_reduce_kernel, {&values}, {&summand.result}, std::int64_t{0},
         {std::bit_cast<std::intptr_t>(&summand)});
  flush();
  return summand;
}

bool poll_until(const Seat& seat, const std::function<bool()>& done) {
  const auto deadline = seat.deadline();
  const auto patience = Clock::now() + std::chrono::milliseconds(2);
  while (!done()) {
    const auto now = Clock::now();
    if (now > deadline) return false;
    now < patience ? std::this_thread::yield()
                   : std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
  return true;
}

CollectiveError link_error(const Communicator& communicator, const std::string& label) {
  const Seat& seat = communicator.seat();
  return CollectiveError(
      fmt::format("{} did not finish {} within {:g} s, though all replicas began it.",
                  communicator.name(), label, seat.timeout.count()),
      {{"stalled", seat.names[seat.rank]},
       {"fix", "test the links with ./run doctor, or try the other Options::transport"}});
}

Meeting meet(Communicator& communicator, const Message& message) {
  Meeting meeting = communicator.exchange(message);
  for (std::size_t rank = 0; rank < meeting.size(); ++rank) {
    if (meeting[rank].kind != Message::Kind::Failed) continue;
    throw OtherFailed(
        fmt::format("{} failed, so all gave up this call.", communicator.seat().names[rank]),
        {{"its error", meeting[rank].text}});
  }
  return meeting;
}

CollectiveError stall_error(const Seat& seat, const std::string& label,
                            const std::vector<int>& missing) {
  Notes notes;
  for (const int rank : missing) notes.push_back({"stalled", seat.names[rank]});
  notes.push_back({"fix", "find what holds it up; if it is only slow, raise Options::timeout"});
  return CollectiveError(
      fmt::format("not all replicas reached {} within {:g} s.", label, seat.timeout.count()),
      std::move(notes));
}

}  // namespace spool::parallel
