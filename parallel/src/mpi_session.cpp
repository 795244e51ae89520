#include "mpi_session.h"

#ifdef SPOOL_MPI

#include <fmt/core.h>
#include <mpi.h>

#include <climits>
#include <cstring>
#include <list>
#include <map>
#include <memory>
#include <numeric>
#include <optional>
#include <thread>

#include "board.h"
#include "spool/tensor.h"

namespace spool::parallel::mpi {
namespace {

enum Tag : std::uint8_t { MeetingTag, NoticeTag };

// One of rank 0's announcements on its way. An empty event says that there will be no more.
struct Notice {
  std::string bytes;
  std::vector<MPI_Request> requests;
};

// All communicators of a process share it, so ranks that are at different calls find that out.
struct Session {
  MPI_Comm comm = MPI_COMM_NULL;
  Place place;
  bool ours = false;
  std::vector<std::string> names;
  std::optional<Board> board;
  std::optional<CollectiveError> broken;

  // MPI may use these after a wait has run out, so they stay for good then.
  std::string outbox;
  std::vector<std::string> inboxes;
  std::vector<Summand> summands;
  std::vector<MPI_Request> sums;
  std::list<Notice> notices;

  std::multimap<std::string, std::string> announced;  // Since the last meeting, and not awaited.
  bool first_has_ended = false;
};

Session& session() {
  static auto& instance = *new Session;
  return instance;
}

[[noreturn]] void fail(const CollectiveError& error) {
  session().broken = error;
  throw CollectiveError(error);
}

void check(int status) {
  if (status == MPI_SUCCESS) return;
  char text[MPI_MAX_ERROR_STRING];
  int length = 0;
  MPI_Error_string(status, text, &length);
  fail(CollectiveError(fmt::format("MPI failed: {}.", text)));
}

struct Header {
  std::int64_t kind, dtype, count, numbers, label;
};

std::string encode(const Message& message) {
  const Header header{static_cast<std::int64_t>(message.kind),
                      static_cast<std::int64_t>(message.dtype), message.count,
                      std::ssize(message.numbers), std::ssize(message.label)};
  std::string bytes(reinterpret_cast<const char*>(&header), sizeof(header));
  for (const std::int64_t& number : message.numbers)
    bytes.append(reinterpret_cast<const char*>(&number), sizeof(number));
  return bytes + message.label + message.text;
}

Message decode(const std::string& bytes) {
  Header header{};
  std::memcpy(&header, bytes.data(), sizeof(header));
  Message message{.kind = static_cast<Message::Kind>(header.kind),
                  .dtype = static_cast<DType>(header.dtype),
                  .count = header.count,
                  .numbers = Numbers(header.numbers)};
  std::size_t at = sizeof(header);
  for (std::int64_t& number : message.numbers) {
    std::memcpy(&number, bytes.data() + std::exchange(at, at + sizeof(number)), sizeof(number));
  }
  message.label = bytes.substr(at, header.label);
  message.text = bytes.substr(at + header.label);
  return message;
}

bool all_done(std::span<MPI_Request> requests) {
  int done = 0;
  check(
      MPI_Testall(static_cast<int>(requests.size()), requests.data(), &done, MPI_STATUSES_IGNORE));
  return done != 0;
}

// Whether `rank` has come to the next meeting. It first takes the notices that were sent before.
bool has_arrived(int rank, int& bytes) {
  Session& state = session();
  for (;;) {
    int found = 0;
    MPI_Status status;
    check(MPI_Iprobe(rank, MPI_ANY_TAG, state.comm, &found, &status));
    if (found == 0) return false;
    check(MPI_Get_count(&status, MPI_BYTE, &bytes));
    if (status.MPI_TAG != NoticeTag) return true;
    std::string text(bytes, '\0');
    check(MPI_Recv(text.data(), bytes, MPI_BYTE, rank, NoticeTag, state.comm, MPI_STATUS_IGNORE));
    Message notice = decode(text);
    state.first_has_ended = notice.label.empty();
    state.announced.emplace(std::move(notice.label), std::move(notice.text));
  }
}

bool no_more_notices() {
  int bytes = 0;
  return has_arrived(0, bytes) || session().first_has_ended;
}

bool notices_sent() {
  std::list<Notice>& notices = session().notices;
  while (!notices.empty() && all_done(notices.front().requests)) notices.pop_front();
  return notices.empty();
}

bool in_touch() {
  int finished = 0;
  MPI_Finalized(&finished);
  return finished == 0 && !session().broken;
}

// MPI delivers only while it is called, and another rank may still need this one's last message.
void make_progress() {
  int found = 0;
  check(MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, session().comm, &found, MPI_STATUS_IGNORE));
}

MPI_Datatype type_of(DType dtype) {
  return dtype == DType::Float32 ? MPI_FLOAT : dtype == DType::Float64 ? MPI_DOUBLE : MPI_INT64_T;
}

// All ranks call it. Its memory lasts until MPI ends.
std::optional<Board> open_board(MPI_Comm comm, Place place) {
  MPI_Comm sharers = MPI_COMM_NULL;
  int count = 0;
  check(MPI_Comm_split_type(comm, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &sharers));
  check(MPI_Comm_size(sharers, &count));
  check(MPI_Comm_free(&sharers));
  if (count != place.size || count < 2 || count > Board::most_ranks) return std::nullopt;

  MPI_Win window = MPI_WIN_NULL;
  void* memory = nullptr;
  constexpr std::size_t alignment = alignof(Board::Place);
  check(MPI_Win_allocate_shared(sizeof(Board::Place) + alignment, 1, MPI_INFO_NULL, comm,
                                static_cast<void*>(&memory), &window));
  std::vector<Board::Place*> places;
  for (int rank = 0; rank < count; ++rank) {
    MPI_Aint bytes = 0;
    int unit = 0;
    check(MPI_Win_shared_query(window, rank, &bytes, &unit, static_cast<void*>(&memory)));
    auto room = static_cast<std::size_t>(bytes);
    std::align(alignment, sizeof(Board::Place), memory, room);
    places.push_back(rank == place.rank ? new (memory) Board::Place
                                        : static_cast<Board::Place*>(memory));
  }
  check(MPI_Barrier(comm));
  return Board(std::move(places));
}

class Mpi final : public Communicator {
 public:
  using Communicator::Communicator;

  const char* name() const override { return "MPI"; }
  bool broken() const override { return state_.broken.has_value(); }
  void give_up(const CollectiveError& reason) override { state_.broken = reason; }
  std::uint64_t meetings() const override { return meetings_; }

  // From each to each, and not by a collective, so that a missing rank can be named.
  Meeting exchange(const Message& message) override {
    if (broken()) fail(*state_.broken);
    std::string& out = state_.outbox = encode(message);
    state_.inboxes.assign(seat().size(), out);
    std::vector<int> missing(seat().size());
    std::iota(missing.begin(), missing.end(), 0);
    std::erase(missing, seat().rank);
    std::vector<MPI_Request> requests;
    requests.reserve(2 * missing.size());
    for (const int rank : missing) {
      check(MPI_Isend(out.data(), static_cast<int>(out.size()), MPI_BYTE, rank, MeetingTag,
                      state_.comm, &requests.emplace_back()));
    }
    const auto receive = [&](int rank) {
      int bytes = 0;
      if (!has_arrived(rank, bytes)) return false;
      state_.inboxes[rank].resize(bytes);
      check(MPI_Irecv(state_.inboxes[rank].data(), bytes, MPI_BYTE, rank, MeetingTag, state_.comm,
                      &requests.emplace_back()));
      return true;
    };
    const bool met = poll_until(seat(), [&] {
      std::erase_if(missing, receive);
      return missing.empty() && all_done(requests);
    });
    if (!met) fail(stall_error(seat(), message.label, missing));
    ++meetings_;
    state_.announced.clear();
    Meeting meeting;
    for (const std::string& bytes : state_.inboxes) meeting.push_back(decode(bytes));
    return meeting;
  }

  Summand prepare(const Array& values) override {
    return summand_in_memory(Tensor(values).to(Device()).array());
  }

  Array start_sum(const Summand& summand, const Meeting& meeting) override {
    label_ = meeting[0].label;
    if (!state_.board) {
      start_all_reduce(summand);
    } else if (!state_.board->sum(seat(), summand, make_progress)) {
      fail(link_error(*this, label_));
    }
    if (seat().device.is_cpu()) return summand.result;
    finish_sums();
    return Tensor(summand.result).to(seat().device).array();
  }

  void finish_sums() override {
    if (broken()) fail(*state_.broken);
    if (!poll_until(seat(), [&] { return all_done(state_.sums); })) fail(link_error(*this, label_));
    state_.sums.clear();
    state_.summands.clear();
  }

 private:
  void start_all_reduce(const Summand& summand) {
    const DType dtype = summand.values.dtype();
    state_.summands.push_back(summand);
    for (std::int64_t done = 0; done < summand.values.numel(); done += INT_MAX) {
      const std::size_t skip = done * size_of(dtype);
      const auto count =
          static_cast<int>(std::min<std::int64_t>(INT_MAX, summand.values.numel() - done));
      check(MPI_Iallreduce(static_cast<const std::byte*>(summand.from) + skip,
                           static_cast<std::byte*>(summand.to) + skip, count, type_of(dtype),
                           MPI_SUM, state_.comm, &state_.sums.emplace_back()));
    }
  }

  Session& state_ = session();
  std::uint64_t meetings_ = 0;
  std::string label_;
};

}  // namespace

bool running() {
  int started = 0;
  MPI_Initialized(&started);
  return started != 0;
}

Place start() {
  Session& state = session();
  int finished = 0;
  MPI_Finalized(&finished);
  if (finished != 0 || state.comm != MPI_COMM_NULL) {
    throw ValueError("a process can have only one World.",
                     {{"fix", "make it at the top of main()"}});
  }
  state.ours = !running();
  int level = 0;
  if (state.ours) check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &level));
  check(MPI_Comm_dup(MPI_COMM_WORLD, &state.comm));
  check(MPI_Comm_set_errhandler(state.comm, MPI_ERRORS_RETURN));
  Place& place = state.place;
  check(MPI_Comm_rank(state.comm, &place.rank));
  check(MPI_Comm_size(state.comm, &place.size));

  char host[MPI_MAX_PROCESSOR_NAME] = {};
  int length = 0;
  check(MPI_Get_processor_name(host, &length));
  std::vector<char> hosts(place.size * sizeof(host));
  check(MPI_Allgather(host, sizeof(host), MPI_CHAR, hosts.data(), sizeof(host), MPI_CHAR,
                      state.comm));
  for (int rank = 0; rank < place.size; ++rank) {
    const std::string_view other = &hosts[rank * sizeof(host)];
    state.names.push_back(fmt::format("rank {} on {}", rank, other));
    if (rank < place.rank && other == host) ++place.rank_on_host;
  }
  state.board = open_board(state.comm, place);
  return place;
}

void announce(const std::string& event, const std::string& text) {
  if (!in_touch()) return;
  Session& state = session();
  Notice& notice = state.notices.emplace_back(Notice{encode({.label = event, .text = text})});
  for (int rank = 1; rank < state.place.size; ++rank) {
    check(MPI_Isend(notice.bytes.data(), static_cast<int>(notice.bytes.size()), MPI_BYTE, rank,
                    NoticeTag, state.comm, &notice.requests.emplace_back()));
  }
  notices_sent();
}

std::optional<std::string> await(const std::string& event, Seconds timeout) {
  if (!in_touch()) return std::nullopt;
  Session& state = session();
  auto& announced = state.announced;
  for (bool last_look = false; !last_look && !announced.contains(event);) {
    const std::size_t known = announced.size();
    const auto has_news = [&] {
      last_look = no_more_notices();
      return last_look || announced.size() > known;
    };
    if (poll_until({.timeout = timeout}, has_news)) continue;
    throw CollectiveError(
        fmt::format("rank 0 did not reach {} within {:g} s.", event, timeout.count()),
        {{"stalled", state.names[0]},
         {"fix",
          "use files of one rank inside World::on_each, and do long work of rank 0 inside "
          "World::on_first"}});
  }
  const auto oldest = announced.lower_bound(event);
  if (oldest == announced.end() || oldest->first != event) return std::nullopt;
  return std::move(announced.extract(oldest).mapped());
}

// MPI_Finalize waits for every rank. A process that leaves without it makes the launcher end them.
void finish() noexcept {
  Session& state = session();
  try {
    if (in_touch() && std::uncaught_exceptions() == 0) {
      const bool first = state.place.rank == 0;
      if (first) announce({}, {});
      // No message may be under way then. Rank 0 may work on alone for as long as it likes.
      while (state.ours && !(first ? notices_sent() : no_more_notices())) {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
      }
      if (state.ours) MPI_Finalize();
    }
  } catch (...) {  // NOLINT(bugprone-empty-catch)
  }
  state.broken = CollectiveError("the World has been destroyed.");
}

std::unique_ptr<Communicator> connect(Device device, Seconds timeout) {
  return std::make_unique<Mpi>(Seat{session().place.rank, device, session().names, timeout});
}

}  // namespace spool::parallel::mpi

std::string spool::parallel::mpi_version() {
  char text[MPI_MAX_LIBRARY_VERSION_STRING] = {};
  int length = 0;
  MPI_Get_library_version(text, &length);
  return {text, std::strcspn(text, ",\n")};
}

#else

std::string spool::parallel::mpi_version() { return "not in this build"; }

namespace spool::parallel::mpi {

bool running() { return false; }
void finish() noexcept {}
std::unique_ptr<Communicator> connect(Device /*device*/, Seconds /*timeout*/) { return nullptr; }
void announce(const std::string& /*event*/, const std::string& /*text*/) {}
std::optional<std::string> await(const std::string& /*event*/, Seconds /*timeout*/) { return {}; }

Place start() {
  throw CollectiveError(
      "a launcher started this program, but Spool was built without MPI.",
      {{"fix", "install MPI (Debian: libopenmpi-dev) and configure with -DSPOOL_MPI=ON"}});
}

}  // namespace spool::parallel::mpi

#endif
