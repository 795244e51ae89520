#include "spool/side_stream.h"

#include <map>
#include <mutex>

#include "cuda/gpu_backend.h"
#include "cuda/platform.h"

namespace spool::gpu::inline SPOOL_TARGET {
namespace {

class GpuSideStream final : public SideStream {
 public:
  explicit GpuSideStream(int index) : index_(index), stream_(runtime::create_stream(index)) {}

  void follow_compute() override {
    auto& backend = static_cast<GpuBackend&>(backend_of(Device(device_type, index_)));
    runtime::order(backend.stream(), index_, stream_);
  }
  void* enter() override { return runtime::lend(stream_); }
  bool idle() override { return runtime::is_idle(stream_); }

 private:
  int index_;
  runtime::Stream& stream_;
};

}  // namespace

void install_side_streams() {
  side_streams[static_cast<std::size_t>(device_type)] = [](int index) -> SideStream& {
    static std::mutex mutex;
    static auto& streams =
        *new std::map<int, GpuSideStream>;  // Workers may outlive static objects.
    const std::lock_guard lock(mutex);
    return streams.try_emplace(index, index).first->second;
  };
}

}  // namespace spool::gpu::inline SPOOL_TARGET
