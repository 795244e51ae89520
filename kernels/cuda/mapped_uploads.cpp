#include "cuda/mapped_uploads.h"

namespace spool::gpu::inline SPOOL_TARGET {

MappedUploads::MappedUploads(int device, runtime::Stream& compute) : compute_(compute) {
  constexpr std::size_t buffer_count = 4;
  auto* data =
      static_cast<std::byte*>(runtime::allocate_mapped(device, buffer_count * buffer_bytes));
  for (std::size_t index = 0; index < buffer_count; ++index) {
    idle_.push_back(std::make_unique<Buffer>(
        Buffer{data + index * buffer_bytes, runtime::create_event(device)}));
  }
}

std::unique_ptr<MappedUploads::Buffer> MappedUploads::acquire() {
  const std::lock_guard lock(mutex_);
  if (idle_.empty()) return nullptr;
  runtime::synchronize(*idle_.front()->consumed);
  std::unique_ptr<Buffer> buffer = std::move(idle_.front());
  idle_.pop_front();
  buffer->used_bytes = 0;
  return buffer;
}

void MappedUploads::release(std::unique_ptr<Buffer> buffer) {
  runtime::record(*buffer->consumed, compute_);
  const std::lock_guard lock(mutex_);
  idle_.push_back(std::move(buffer));
}

}  // namespace spool::gpu::inline SPOOL_TARGET
