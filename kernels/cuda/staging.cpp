#include "cuda/staging.h"

#include <algorithm>
#include <cstring>

#include "spool/error.h"

namespace spool::gpu::inline SPOOL_TARGET {

runtime::OwnedMemory allocate_to_open(int device, std::size_t bytes) {
  runtime::OwnedMemory memory(runtime::allocate(device, bytes), {device});
  if (memory != nullptr) return memory;
  throw OutOfMemoryError(to_string(Device(device_type, device)) + " is too full to open.",
                         {{"fix", "end the other programs that use it, or pick another"}});
}

Staging::Staging(int device, runtime::Stream& compute)
    : device_(device), compute_(compute), copy_(runtime::create_stream(device)) {
  // Before the pinned memory, which is never given back.
  for (UploadLane& lane : uploads_) lane.landing = allocate_to_open(device, chunk_bytes);
  for (UploadLane& lane : uploads_) {
    lane.pinned = runtime::allocate_pinned(chunk_bytes);
    lane.landed = runtime::create_event(device);
    lane.delivered = runtime::create_event(device);
  }
  for (DownloadLane& lane : downloads_) {
    lane = {runtime::allocate_pinned(chunk_bytes), runtime::create_event(device)};
  }
}

void Staging::upload(void* target, const void* host, std::size_t bytes) {
  const std::lock_guard lock(upload_mutex_);
  for (std::size_t done = 0; done < bytes; done += chunk_bytes) {
    const std::size_t size = std::min(chunk_bytes, bytes - done);
    UploadLane& lane = uploads_[next_upload_++ % uploads_.size()];
    runtime::synchronize(*lane.landed);
    std::memcpy(lane.pinned, static_cast<const std::byte*>(host) + done, size);

    runtime::wait(copy_, *lane.delivered);
    runtime::copy_to_device(copy_, lane.landing.get(), lane.pinned, size);
    runtime::record(*lane.landed, copy_);

    runtime::wait(compute_, *lane.landed);
    runtime::copy_from_device(compute_, static_cast<std::byte*>(target) + done, device_,
                              lane.landing.get(), size);
    runtime::record(*lane.delivered, compute_);
  }
}

// The host empties one lane while the device fills the other.
void Staging::download(void* host, const void* source, std::size_t bytes) {
  const std::lock_guard lock(download_mutex_);
  const auto lane_at = [&](std::size_t start) -> DownloadLane& {
    return downloads_[start / chunk_bytes % downloads_.size()];
  };
  const auto request = [&](std::size_t start) {
    if (start >= bytes) return;
    runtime::copy_to_host(compute_, lane_at(start).pinned,
                          static_cast<const std::byte*>(source) + start,
                          std::min(chunk_bytes, bytes - start));
    runtime::record(*lane_at(start).arrived, compute_);
  };
  request(0);
  for (std::size_t done = 0; done < bytes; done += chunk_bytes) {
    request(done + chunk_bytes);
    runtime::synchronize(*lane_at(done).arrived);
    std::memcpy(static_cast<std::byte*>(host) + done, lane_at(done).pinned,
                std::min(chunk_bytes, bytes - done));
  }
}

}  // namespace spool::gpu::inline SPOOL_TARGET
