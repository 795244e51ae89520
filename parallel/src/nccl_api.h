#pragma once

// The part of NCCL's binary interface that Spool calls. Declaring it here lets one build, with or
// without CUDA, load the library when it is first needed. tests/nccl/header.cpp compares it with
// nccl.h.

#include <climits>
#include <cstddef>

namespace spool::parallel::nccl {

using Result = int;
inline constexpr Result success = 0;
inline constexpr Result in_progress = 7;

inline constexpr int int64 = 4;
inline constexpr int float32 = 7;
inline constexpr int float64 = 8;
inline constexpr int sum = 0;

struct UniqueId {
  char bytes[128];
};

/// ncclConfig_t as of 2.17. Later versions read `size` and `version`, and default the rest.
struct Config {
  std::size_t size = sizeof(Config);
  unsigned magic = 0xcafebeef;
  unsigned version = 21700;
  int blocking = 0;  ///< Only a communicator that never blocks can be aborted safely.
  int cluster_size = INT_MIN;
  int least_blocks = INT_MIN;
  int most_blocks = INT_MIN;
  const char* network = nullptr;
};

struct Api {
  Result (*GetVersion)(int* version);
  const char* (*GetErrorString)(Result result);
  const char* (*GetLastError)(void* comm);
  Result (*GetUniqueId)(UniqueId* id);
  Result (*CommInitRankConfig)(void** comm, int size, UniqueId id, int rank, Config* config);
  Result (*CommGetAsyncError)(void* comm, Result* state);
  Result (*CommAbort)(void* comm);
  Result (*AllReduce)(const void* from, void* to, std::size_t count, int type, int op, void* comm,
                      void* stream);
};

}  // namespace spool::parallel::nccl
