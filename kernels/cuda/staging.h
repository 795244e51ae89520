#pragma once

#include <array>
#include <cstddef>
#include <mutex>

#include "spool/gpu/runtime.h"

namespace spool::gpu::inline SPOOL_TARGET {

/// Memory that a device needs in order to open. Throws OutOfMemoryError.
runtime::OwnedMemory allocate_to_open(int device, std::size_t bytes);

/// Copies between pageable host memory and one device, in order with its compute stream.
///
/// An upload's target may still be in use by queued kernels. So the bytes cross the bus on the copy
/// stream into a landing buffer while those kernels run, and only the last hop waits its turn.
class Staging {
 public:
  Staging(int device, runtime::Stream& compute);

  void upload(void* target, const void* host, std::size_t bytes);
  void download(void* host, const void* source, std::size_t bytes);

 private:
  static constexpr std::size_t chunk_bytes = std::size_t{1} << 20;

  struct UploadLane {
    void* pinned = nullptr;
    runtime::OwnedMemory landing;
    runtime::OwnedEvent landed;
    runtime::OwnedEvent delivered;
  };
  struct DownloadLane {
    void* pinned = nullptr;
    runtime::OwnedEvent arrived;
  };

  int device_;
  runtime::Stream& compute_;
  runtime::Stream& copy_;

  std::mutex upload_mutex_;
  std::array<UploadLane, 6> uploads_;
  std::size_t next_upload_ = 0;

  std::mutex download_mutex_;
  std::array<DownloadLane, 2> downloads_;
};

}  // namespace spool::gpu::inline SPOOL_TARGET
