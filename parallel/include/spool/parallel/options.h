#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>

#include "spool/error.h"

namespace spool {

/// Replicas that stall, disagree or cannot reach each other.
class CollectiveError : public Error {
 public:
  explicit CollectiveError(const std::string& headline, Notes notes = {})
      : Error("CollectiveError", headline, std::move(notes)) {}
};

namespace parallel {

using Seconds = std::chrono::duration<double>;

/// How replicas move tensors.
enum class Transport : std::uint8_t {
  Default,  ///< NCCL among distinct CUDA devices if it is installed, and otherwise Copy.
  Nccl,
  Copy,  ///< Peer copies in one process, which open no socket. Among processes, MPI.
};

struct Options {
  Transport transport = Transport::Default;

  /// How long a replica waits for the others, from a millisecond to a week.
  Seconds timeout = std::chrono::minutes(5);

  /// Gradients are summed in buckets of about this size, each as soon as backward has filled it.
  std::size_t bucket_bytes = std::size_t{8} << 20;
};

// For diagnosis: a version, or why the library is not available.

std::string nccl_version();
std::string mpi_version();

}  // namespace parallel
}  // namespace spool
