#include "spool/backend.h"
#include "spool/queue.h"

namespace spool {
namespace {

Routine prepare_transfer(const Launch& launch) {
  const Device from = launch.inputs[0].device;
  const Device to = launch.outputs[0].device;
  const std::size_t bytes = launch.outputs[0].shape.numel() * size_of(launch.outputs[0].dtype);
  return {[=](const Arguments& arguments) {
    void* target = arguments.outputs[0];
    const void* source = arguments.inputs[0];
    if (from.is_cpu()) {
      arguments.backend->upload(target, source, bytes);
    } else if (to.is_cpu()) {
      arguments.backend->download(target, source, bytes);
    } else {
      arguments.backend->copy_from(backend_of(from), target, source, bytes);
    }
  }};
}

constexpr Kernel transfer_kernel{
    .name = "transfer", .implementations = {prepare_transfer, prepare_transfer, prepare_transfer}};

}  // namespace

void transfer(const Array& target, const Array& source) {
  const Device from = source.device();
  const Device to = target.device();
  if (!from.is_cpu() && !to.is_cpu() && from.type() != to.type()) {
    const Array on_host = Array::empty(source.shape(), source.dtype(), Device());
    transfer(on_host, source);
    transfer(target, on_host);
    return;
  }
  submit(transfer_kernel, {&source}, {&target}, std::int64_t{0});
}

}  // namespace spool
