#pragma once

#include <cstddef>
#include <deque>
#include <memory>
#include <mutex>

#include "spool/gpu/runtime.h"

namespace spool::gpu::inline SPOOL_TARGET {

/// Mapped host memory from which a kernel reads a plan's small uploads, such as a batch and its
/// labels. They are then one node of the plan's graph, and not several runtime calls each.
class MappedUploads {
 public:
  static constexpr std::size_t buffer_bytes = std::size_t{256} << 10;

  struct Buffer {
    std::byte* data;
    runtime::OwnedEvent consumed;
    std::size_t used_bytes = 0;
  };

  MappedUploads(int device, runtime::Stream& compute);

  /// An empty buffer that no kernel still reads, or null if other threads have them all.
  std::unique_ptr<Buffer> acquire();

  /// Call once the kernels that read it are on the stream.
  void release(std::unique_ptr<Buffer> buffer);

 private:
  runtime::Stream& compute_;
  std::mutex mutex_;
  std::deque<std::unique_ptr<Buffer>> idle_;
};

}  // namespace spool::gpu::inline SPOOL_TARGET
