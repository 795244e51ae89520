// NCCL's entry points for simulated devices, which refuse whatever its guide forbids. Memory is
// touched only through the given stream, so the simulator checks its device and its ordering.

#include "nccl/strict_nccl.h"

#include <cstring>
#include <map>
#include <mutex>
#include <thread>

#include "nccl_api.h"
#include "spool/gpu/runtime.h"

namespace runtime = spool::gpu::runtime;
using namespace spool::parallel::nccl;

namespace strict_nccl {
Controls controls;
}
using strict_nccl::controls;

namespace {

constexpr Result invalid_usage = 5;
constexpr std::size_t most_bytes = 1 << 16;

struct Sum {
  std::size_t count = 0;
  int type = 0;
  std::map<int, std::vector<char>> terms;
};

struct Clique {
  std::map<int, void*> streams;  // By rank.
  std::map<int, Sum> sums;       // By position in the order of calls.
};

struct Comm {
  Clique* clique;
  int size;
  int rank;
  std::thread::id thread = std::this_thread::get_id();
  bool ready = false;
  int polls = 0;
  int sums = 0;
  void* target = nullptr;
};

std::mutex mutex;
std::map<std::string, Clique> cliques;
std::map<void*, std::unique_ptr<Comm>> comms;

void* pinned() {
  static void* const buffer = runtime::allocate_pinned(most_bytes);
  return buffer;
}

Result violation() {
  ++controls.violations;
  return invalid_usage;
}

template <class T>
void add_up(const Sum& sum) {
  T* total = static_cast<T*>(pinned());
  std::fill_n(total, sum.count, T{});
  for (const auto& term : sum.terms) {
    for (std::size_t at = 0; at < sum.count; ++at)
      total[at] += reinterpret_cast<const T*>(term.second.data())[at];
  }
}

bool complete(const Comm& comm) {
  if (comm.sums == 0) return std::ssize(comm.clique->streams) == comm.size;
  const Sum& sum = comm.clique->sums.at(comm.sums - 1);
  if (std::ssize(sum.terms) < comm.size || controls.hanging_rank == comm.rank) return false;
  sum.type == float32   ? add_up<float>(sum)
  : sum.type == float64 ? add_up<double>(sum)
                        : add_up<std::int64_t>(sum);
  if (controls.garbling_rank == comm.rank) static_cast<char*>(pinned())[2] ^= 1;
  auto& stream = *static_cast<runtime::Stream*>(comm.clique->streams.at(comm.rank));
  runtime::copy_to_device(stream, comm.target, pinned(), sum.terms.at(0).size());
  runtime::synchronize(stream);
  return true;
}

}  // namespace

extern "C" {

Result ncclGetVersion(int* version) {
  *version = 22809;
  return success;
}

const char* ncclGetErrorString(Result result) {
  return result == invalid_usage ? "invalid usage" : "remote error";
}

const char* ncclGetLastError(void* /*handle*/) { return "the peer has gone"; }

Result ncclGetUniqueId(UniqueId* id) {
  const std::lock_guard lock(mutex);
  const std::string name = "clique " + std::to_string(cliques.size());
  cliques[name];
  std::memcpy(id->bytes, name.c_str(), name.size() + 1);
  return success;
}

Result ncclCommInitRankConfig(void** handle, int size, UniqueId id, int rank, Config* config) {
  const std::lock_guard lock(mutex);
  const auto clique = cliques.find(id.bytes);
  if (clique == cliques.end() || config->magic != 0xcafebeef || config->blocking != 0 ||
      rank >= size)
    return violation();
  for (const auto& other : comms) {
    // One thread may drive several ranks only in a group.
    if (other.second->clique == &clique->second &&
        other.second->thread == std::this_thread::get_id())
      return violation();
  }
  if (!clique->second.streams.emplace(rank, nullptr).second) return violation();
  auto comm = std::make_unique<Comm>(Comm{&clique->second, size, rank});
  *handle = comm.get();
  comms[*handle] = std::move(comm);
  ++controls.open;
  return in_progress;
}

Result ncclCommGetAsyncError(void* handle, Result* state) {
  const std::lock_guard lock(mutex);
  if (!comms.contains(handle)) return violation();
  Comm& comm = *comms[handle];
  comm.ready = comm.ready || (++comm.polls % 3 == 0 && complete(comm));
  *state = controls.failing_rank == comm.rank ? 6 : comm.ready ? success : in_progress;
  return success;
}

Result ncclCommAbort(void* handle) {
  const std::lock_guard lock(mutex);
  if (comms.erase(handle) == 0) return violation();
  --controls.open;
  return success;
}

Result ncclAllReduce(const void* from, void* to, std::size_t count, int type, int op, void* handle,
                     void* stream) {
  const std::lock_guard lock(mutex);
  if (!comms.contains(handle)) return violation();
  Comm& comm = *comms[handle];
  const std::size_t bytes = count * (type == float32 ? 4 : 8);
  if (!comm.ready || comm.thread != std::this_thread::get_id() || op != sum || bytes > most_bytes)
    return violation();
  Sum& pending = comm.clique->sums.try_emplace(comm.sums++, Sum{count, type}).first->second;
  if (pending.count != count || pending.type != type) return violation();
  for (const auto& [rank, other] : comm.clique->streams) {
    if (rank != comm.rank && other == stream) return violation();
  }
  comm.clique->streams[comm.rank] = stream;
  runtime::copy_to_host(*static_cast<runtime::Stream*>(stream), pinned(), from, bytes);
  runtime::synchronize(*static_cast<runtime::Stream*>(stream));
  pending.terms[comm.rank].assign(static_cast<char*>(pinned()),
                                  static_cast<char*>(pinned()) + bytes);
  comm.target = to;
  comm.ready = false;
  ++controls.sums;
  return in_progress;
}

}  // extern "C"
