#pragma once

// How one replica reaches the others. They first meet on the host, where a stall or a disagreement
// can be named, and only then move tensors.

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "spool/array.h"
#include "spool/parallel/options.h"

namespace spool::parallel {

using Clock = std::chrono::steady_clock;
using Numbers = std::vector<std::int64_t>;

/// What a replica brings to a meeting.
struct Message {
  enum class Kind : std::uint8_t {
    Sum,     ///< It needs this sum now.
    Offer,   ///< It could start this sum, if all the others could too.
    Term,    ///< Its plan has reached the sum with the number `count`, and `text` is its term.
    Mark,    ///< It has reached this point.
    Idle,    ///< It has no samples, and does what the others do.
    Failed,  ///< It has thrown, and `text` is its error.
  };

  Kind kind = Kind::Mark;
  std::string label;  ///< As "batch_norm in '1'".
  DType dtype = DType::Float32;
  std::int64_t count = 0;
  Numbers numbers;
  std::string text;
  Array values;  ///< Within a process only.
};

/// A message from each replica, in their order.
using Meeting = std::vector<Message>;

/// One replica's place among the others.
struct Seat {
  int rank = 0;
  Device device;
  std::vector<std::string> names;  ///< Of all, as "replica 1 on cuda:1" or "rank 1 on node7".
  Seconds timeout{};

  int size() const { return static_cast<int>(names.size()); }
  Clock::time_point deadline() const {
    return Clock::now() + std::chrono::duration_cast<Clock::duration>(timeout);
  }
};

/// The operands of one sum, which are flat.
struct Summand {
  Array values;
  Array result;
  const void* from = nullptr;
  void* to = nullptr;
};

class Communicator {
 public:
  explicit Communicator(Seat seat) : seat_(std::move(seat)) {}
  virtual ~Communicator() = default;

  const Seat& seat() const { return seat_; }
  virtual const char* name() const = 0;

  /// All call it once, before any sum.
  virtual void connect() {}

  /// Waits for every replica's next message.
  virtual Meeting exchange(const Message& message) = 0;

  /// Before the meeting: all that could fail on this replica alone.
  virtual Summand prepare(const Array& values) = 0;

  /// After a meeting at which all agreed. The result may be used after finish_sums().
  virtual Array start_sum(const Summand& summand, const Meeting& meeting) = 0;
  virtual void finish_sums() {}

  /// After the last meeting of a call, to which all come with nothing queued.
  virtual void end_call() {}

  /// After a stall or a failed link the replicas are out of step, and all further calls throw.
  virtual bool broken() const = 0;
  virtual void give_up(const CollectiveError& reason) = 0;

  /// How many meetings have ended. Any thread may ask, as for broken() and give_up().
  virtual std::uint64_t meetings() const = 0;

 private:
  Seat seat_;
};

/// What a replica throws when another has failed.
class OtherFailed : public CollectiveError {
 public:
  using CollectiveError::CollectiveError;
};

/// As exchange(), but throws OtherFailed if that is the news.
Meeting meet(Communicator& communicator, const Message& message);

/// The error for a wait that ran out. `missing` are ranks.
CollectiveError stall_error(const Seat& seat, const std::string& label,
                            const std::vector<int>& missing);

/// The error for a sum that all began and that did not end.
CollectiveError link_error(const Communicator& communicator, const std::string& label);

/// Asks until `done` says yes. It returns false once the seat's timeout has passed.
bool poll_until(const Seat& seat, const std::function<bool()>& done);

/// For a library that works on addresses: starts the work that makes `values`, and finds room for
/// the result.
Summand summand_in_memory(const Array& values);

/// Communicators for threads of this process. They sum by copying from device to device.
std::vector<std::unique_ptr<Communicator>> peer_copy_communicators(
    const std::vector<Device>& devices, Seconds timeout);

}  // namespace spool::parallel
