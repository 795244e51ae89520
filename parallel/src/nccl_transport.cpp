// The NCCL transport. Each device has a thread of its own, so no calls are grouped, and the host
// meeting before each sum has made sure that all ranks issue the same sums in the same order.

#include "nccl_transport.h"

#include <dlfcn.h>
#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "nccl_api.h"
#include "spool/side_stream.h"

namespace spool::parallel {
namespace {

struct Library {
  nccl::Api api{};
  std::string problem;
};

Library load() {
  const char* chosen = std::getenv("SPOOL_NCCL_LIBRARY");
  void* handle = dlopen(chosen != nullptr ? chosen : "libnccl.so.2", RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) return {.problem = dlerror()};
  Library library;
  const auto find = [&]<class Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(handle, name));
    if (function == nullptr) library.problem = fmt::format("the library has no {}", name);
  };
  nccl::Api& api = library.api;
  find(api.GetVersion, "ncclGetVersion");
  find(api.GetErrorString, "ncclGetErrorString");
  find(api.GetLastError, "ncclGetLastError");
  find(api.GetUniqueId, "ncclGetUniqueId");
  find(api.CommInitRankConfig, "ncclCommInitRankConfig");
  find(api.CommGetAsyncError, "ncclCommGetAsyncError");
  find(api.CommAbort, "ncclCommAbort");
  find(api.AllReduce, "ncclAllReduce");
  int version = 0;
  if (library.problem.empty() && (api.GetVersion(&version) != nccl::success ||
                                  version < static_cast<int>(nccl::Config().version))) {
    library.problem = "the library is older than 2.17";
  }
  return library;
}

const Library& library() {
  static const Library& loaded = *new Library(load());
  return loaded;
}

class Nccl final : public Communicator {
 public:
  explicit Nccl(std::unique_ptr<Communicator> host)
      : Communicator(host->seat()),
        host_(std::move(host)),
        stream_(
            side_streams[static_cast<std::size_t>(seat().device.type())](seat().device.index())) {}

  // Nothing is in flight between calls, and unlike destroying, aborting waits for no other rank.
  ~Nccl() override { abort(); }

  const char* name() const override { return "NCCL"; }
  bool broken() const override { return host_->broken(); }
  void give_up(const CollectiveError& reason) override { host_->give_up(reason); }
  std::uint64_t meetings() const override { return host_->meetings(); }
  Meeting exchange(const Message& message) override { return host_->exchange(message); }
  Summand prepare(const Array& values) override { return summand_in_memory(values); }

  void connect() override {
    label_ = "the start of NCCL";
    stream_.enter();
    nccl::UniqueId id{};
    if (seat().rank == 0) check(api_.GetUniqueId(&id));
    const Meeting meeting = meet(*this, {.label = label_, .text = {id.bytes, sizeof(id)}});
    if (std::ranges::count(meeting, label_, &Message::label) < seat().size()) {
      throw CollectiveError("only some ranks use NCCL.",
                            {{"fix", "install it on every machine, or pass Transport::Copy"}});
    }
    meeting[0].text.copy(id.bytes, sizeof(id));
    nccl::Config config;
    check(api_.CommInitRankConfig(&comm_, seat().size(), id, seat().rank, &config));
    wait(false);
  }

  Array start_sum(const Summand& summand, const Meeting& meeting) override {
    const DType dtype = summand.values.dtype();
    const int type = dtype == DType::Float32   ? nccl::float32
                     : dtype == DType::Float64 ? nccl::float64
                                               : nccl::int64;
    label_ = meeting[0].label;
    in_flight_.push_back(summand);
    stream_.follow_compute();
    check(api_.AllReduce(summand.from, summand.to, summand.values.numel(), type, nccl::sum, comm_,
                         stream_.enter()));
    wait(false);
    return summand.result;
  }

  // The host waits, not the compute stream: a stream could not give up.
  void finish_sums() override {
    if (comm_ != nullptr && !in_flight_.empty()) wait(true);
    in_flight_.clear();
  }

  // NCCL asks that all ranks abort when one does.
  void end_call() override {
    if (broken()) abort();
  }

 private:
  void abort() {
    if (comm_ != nullptr) api_.CommAbort(std::exchange(comm_, nullptr));
  }

  [[noreturn]] void fail(const CollectiveError& error) {
    give_up(error);
    abort();
    throw CollectiveError(error);
  }

  void check(nccl::Result result) {
    if (result == nccl::success || result == nccl::in_progress) return;
    Notes notes;
    const char* detail = api_.GetLastError(nullptr);
    if (detail != nullptr && *detail != '\0') notes.push_back({"last warning", detail});
    notes.push_back(
        {"fix", "run with NCCL_DEBUG=WARN for the cause, or pass {.transport = Transport::Copy}"});
    fail(CollectiveError(fmt::format("NCCL failed in {} on {}: {}.", label_,
                                     seat().names[seat().rank], api_.GetErrorString(result)),
                         std::move(notes)));
  }

  void wait(bool for_the_stream) {
    const bool done = poll_until(seat(), [&] {
      if (broken()) {
        abort();
        host_->exchange({});  // Throws the reason.
      }
      nccl::Result state = nccl::success;
      check(api_.CommGetAsyncError(comm_, &state));
      check(state);
      return state == nccl::success && (!for_the_stream || stream_.idle());
    });
    if (!done) fail(link_error(*this, label_));
  }

  const nccl::Api& api_ = library().api;
  std::unique_ptr<Communicator> host_;
  SideStream& stream_;
  void* comm_ = nullptr;
  std::string label_;
  std::vector<Summand> in_flight_;
};

}  // namespace

bool wants_nccl(Transport transport, const std::vector<Device>& devices, bool among_ranks) {
  const DeviceType type = devices[0].type();
  const bool fits = type != DeviceType::Cpu && std::ranges::all_of(devices, [&](Device device) {
                      return device.type() == type && std::ranges::count(devices, device) == 1;
                    });
  if (transport == Transport::Nccl) {
    // The real library would take the simulator's pointers for a GPU's.
    if (!fits || (type == DeviceType::Sim && std::getenv("SPOOL_NCCL_LIBRARY") == nullptr)) {
      throw DeviceError("NCCL needs a different CUDA device for each replica.",
                        {{"fix", "leave Options::transport at its default"}});
    }
    if (!library().problem.empty()) {
      throw DeviceError(fmt::format("NCCL cannot be loaded: {}.", library().problem),
                        {{"fix", "install libnccl2, or name the file in SPOOL_NCCL_LIBRARY"}});
    }
  } else if (transport == Transport::Copy || !fits || type != DeviceType::Cuda ||
             (devices.size() == 1 && !among_ranks) || !library().problem.empty()) {
    return false;
  }
  if (!among_ranks) {
    // NCCL listens even within one process, and prefers outside interfaces.
    setenv("NCCL_SOCKET_IFNAME", "=lo", 0);
    setenv("NCCL_RAS_ENABLE", "0", 0);
  }
  return true;
}

std::string nccl_version() {
  if (!library().problem.empty()) return "not available: " + library().problem;
  int version = 0;
  library().api.GetVersion(&version);
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

std::unique_ptr<Communicator> nccl_over(std::unique_ptr<Communicator> host) {
  return std::make_unique<Nccl>(std::move(host));
}

}  // namespace spool::parallel
