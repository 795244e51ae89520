// Spool's own declarations of NCCL against the real header, where the build has found one.

#ifdef SPOOL_NCCL_HEADER

#include SPOOL_NCCL_HEADER

#include <type_traits>

#include "nccl_api.h"

#if NCCL_VERSION_CODE >= 21700

namespace spool::parallel::nccl {
namespace {

static_assert(success == ncclSuccess && in_progress == ncclInProgress);
static_assert(int64 == ncclInt64 && float32 == ncclFloat32 && float64 == ncclFloat64);
static_assert(sum == ncclSum);
static_assert(sizeof(UniqueId) == sizeof(ncclUniqueId) &&
              alignof(UniqueId) == alignof(ncclUniqueId));

// Config is the start of ncclConfig_t, with its defaults except for `blocking`.
constexpr ncclConfig_t defaults = NCCL_CONFIG_INITIALIZER;
#define SAME_PLACE(ours, theirs)                               \
  (offsetof(Config, ours) == offsetof(ncclConfig_t, theirs) && \
   std::is_same_v<decltype(Config::ours), decltype(ncclConfig_t::theirs)>)
#define SAME_DEFAULT(ours, theirs) (SAME_PLACE(ours, theirs) && Config().ours == defaults.theirs)
static_assert(SAME_PLACE(size, size) && SAME_PLACE(version, version));
static_assert(SAME_PLACE(blocking, blocking));
static_assert(SAME_DEFAULT(magic, magic) && SAME_DEFAULT(cluster_size, cgaClusterSize));
static_assert(SAME_DEFAULT(least_blocks, minCTAs) && SAME_DEFAULT(most_blocks, maxCTAs));
static_assert(SAME_DEFAULT(network, netName));
static_assert(sizeof(Config) == offsetof(ncclConfig_t, netName) + sizeof(defaults.netName));
static_assert(Config().version == NCCL_VERSION(2, 17, 0));

// What Spool writes for each of NCCL's types.
template <class T>
struct Ours : std::type_identity<T> {};
template <class T>
  requires(std::is_enum_v<T> && sizeof(T) == sizeof(int))
struct Ours<T> : std::type_identity<int> {};
template <class T>
struct Ours<T*> : std::add_pointer<typename Ours<T>::type> {};
template <class Returned, class... Arguments>
struct Ours<Returned(Arguments...)>
    : std::type_identity<typename Ours<Returned>::type(typename Ours<Arguments>::type...)> {};
template <>
struct Ours<ncclComm> : std::type_identity<void> {};
template <>
struct Ours<CUstream_st> : std::type_identity<void> {};
template <>
struct Ours<ncclUniqueId> : std::type_identity<UniqueId> {};
template <>
struct Ours<ncclConfig_t> : std::type_identity<Config> {};

#define SAME_FUNCTION(name) std::is_same_v<decltype(Api::name), Ours<decltype(&nccl##name)>::type>
static_assert(SAME_FUNCTION(GetVersion));
static_assert(SAME_FUNCTION(GetErrorString));
static_assert(SAME_FUNCTION(GetLastError));
static_assert(SAME_FUNCTION(GetUniqueId));
static_assert(SAME_FUNCTION(CommInitRankConfig));
static_assert(SAME_FUNCTION(CommGetAsyncError));
static_assert(SAME_FUNCTION(CommAbort));
static_assert(SAME_FUNCTION(AllReduce));
static_assert(sizeof(Api) == 8 * sizeof(void*), "check the new function here too");

}  // namespace
}  // namespace spool::parallel::nccl

#endif
#endif
