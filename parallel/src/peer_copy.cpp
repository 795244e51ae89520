// The transport for threads of one process. It needs no library and opens no socket.

#include <fmt/core.h>

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>

#include "communicator.h"
#include "deal.h"
#include "spool/ops.h"
#include "spool/queue.h"

namespace spool::parallel {
namespace {

class MeetingRoom {
 public:
  explicit MeetingRoom(std::size_t size) : arrivals_(size) {}

  Meeting attend(const Seat& seat, const Message& message) {
    std::unique_lock lock(mutex_);
    throw_if_closed();
    const std::uint64_t number = ended_;
    arrivals_[seat.rank] = message;
    if (missing().empty()) return end_meeting();

    // The others are usually moments away, and waking a thread takes longer than that.
    lock.unlock();
    const auto patience = Clock::now() + std::chrono::microseconds(200);
    while (ended_ == number && Clock::now() < patience) std::this_thread::yield();
    lock.lock();
    if (!changed_.wait_until(lock, seat.deadline(), [&] { return ended_ != number || reason_; })) {
      reason_ = stall_error(seat, label(), missing());
      changed_.notify_all();
    }
    if (ended_ == number) throw_if_closed();
    return take_minutes();
  }

  void close(const CollectiveError& reason) {
    const std::lock_guard lock(mutex_);
    if (!reason_) reason_ = reason;
    changed_.notify_all();
  }

  bool closed() const {
    const std::lock_guard lock(mutex_);
    return reason_.has_value();
  }

  std::uint64_t meetings() const { return ended_; }

 private:
  void throw_if_closed() const {
    if (reason_) throw CollectiveError(*reason_);
  }

  std::vector<int> missing() const {
    std::vector<int> ranks;
    for (int rank = 0; rank < std::ssize(arrivals_); ++rank) {
      if (!arrivals_[rank]) ranks.push_back(rank);
    }
    return ranks;
  }

  // Replicas with samples come first, and know best what the meeting is for.
  std::string label() const {
    for (const auto& arrival : arrivals_) {
      if (arrival) return arrival->label;
    }
    return {};
  }

  Meeting end_meeting() {
    minutes_.clear();
    for (auto& arrival : arrivals_) minutes_.push_back(*std::exchange(arrival, std::nullopt));
    unread_ = arrivals_.size();
    ++ended_;
    changed_.notify_all();
    return take_minutes();
  }

  // The last reader takes them away, so that the room keeps no tensor alive.
  Meeting take_minutes() { return --unread_ == 0 ? std::exchange(minutes_, {}) : minutes_; }

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::optional<Message>> arrivals_;
  Meeting minutes_;
  std::size_t unread_ = 0;
  std::atomic<std::uint64_t> ended_ = 0;
  std::optional<CollectiveError> reason_;
};

class PeerCopy final : public Communicator {
 public:
  PeerCopy(Seat seat, std::shared_ptr<MeetingRoom> room)
      : Communicator(std::move(seat)), room_(std::move(room)) {}

  const char* name() const override { return "peer copy"; }
  Meeting exchange(const Message& message) override { return room_->attend(seat(), message); }
  bool broken() const override { return room_->closed(); }
  void give_up(const CollectiveError& reason) override { room_->close(reason); }
  std::uint64_t meetings() const override { return room_->meetings(); }

  Summand prepare(const Array& values) override {
    flush();
    return {values};
  }

  Array start_sum(const Summand& summand, const Meeting& meeting) override {
    constexpr std::int64_t most_read_whole = 1 << 14;
    const std::int64_t count = summand.values.numel();
    lent_ = {summand.values};
    if (seat().size() == 2 || count <= most_read_whole) return add_up(meeting, {0, count}).array();

    // Each adds up one piece and fetches the rest, so its traffic does not grow with the devices.
    const Tensor piece = add_up(meeting, share_of(count, seat().rank, seat().size()));
    lent_.push_back(piece.array());
    flush();
    std::vector<Tensor> pieces;
    for (const Message& message :
         meet(*this, {.label = meeting[0].label, .values = piece.array()})) {
      pieces.push_back(Tensor(message.values).to(seat().device));
    }
    return cat(pieces).array();
  }

  void end_call() override { lent_.clear(); }

 private:
  // Always in the order of the ranks, so that all get the same bits.
  Tensor add_up(const Meeting& meeting, Rows rows) const {
    Tensor total;
    for (const Message& message : meeting) {
      const Tensor term =
          Tensor(message.values.slice(0, rows.first, rows.first + rows.count)).to(seat().device);
      total = total.defined() ? total + term : term;
    }
    return total;
  }

  std::shared_ptr<MeetingRoom> room_;

  // What the others may still read; they are done with it by the next sum. If the last reader
  // freed it, the memory that a step needs would depend on the threads' timing.
  std::vector<Array> lent_;
};

}  // namespace

std::vector<std::unique_ptr<Communicator>> peer_copy_communicators(
    const std::vector<Device>& devices, Seconds timeout) {
  Seat seat{.timeout = timeout};
  for (const Device device : devices) {
    seat.names.push_back(fmt::format("replica {} on {}", seat.size(), to_string(device)));
  }
  const auto room = std::make_shared<MeetingRoom>(devices.size());
  std::vector<std::unique_ptr<Communicator>> communicators;
  for (; seat.rank < seat.size(); ++seat.rank) {
    seat.device = devices[seat.rank];
    communicators.push_back(std::make_unique<PeerCopy>(seat, room));
  }
  return communicators;
}

}  // namespace spool::parallel
