#include "cuda/native/errors.h"

#include <fmt/core.h>
#include <pthread.h>

#include <atomic>
#include <memory>
#include <string>
#include <tuple>

#include "spool/context.h"
#include "spool/error.h"

namespace spool::gpu::inline SPOOL_TARGET::runtime {
namespace {

/// The first sticky error. It is never freed, because static destructors may still read it.
struct StickyError {
  std::string description;
  std::string origin;
};

// Null while CUDA is usable. The fork handler must not allocate, so it stores a sentinel's address.
constinit std::atomic<const void*> unusable_cause = nullptr;
constexpr char fork_sentinel = 0;

/// Whether driver_types.h says that the process must be relaunched after `status`.
bool is_sticky(cudaError_t status) {
  switch (static_cast<int>(status)) {
    case cudaErrorIllegalAddress:
    case cudaErrorLaunchTimeout:
    case cudaErrorAssert:
    case cudaErrorHardwareStackError:
    case cudaErrorIllegalInstruction:
    case cudaErrorMisalignedAddress:
    case cudaErrorInvalidAddressSpace:
    case cudaErrorInvalidPc:
    case cudaErrorLaunchFailure:
    case cudaErrorMpsClientTerminated:
    case cudaErrorExternalDevice:
    case 226:  // cudaErrorContained and cudaErrorTensorMemoryLeak, which CUDA 12.0 lacks.
    case 721:
      return true;
    default:
      return false;
  }
}

void record_sticky_error(const std::string& description) {
  auto error = std::make_unique<StickyError>(StickyError{description, to_string(context().origin)});
  const void* expected = nullptr;
  if (unusable_cause.compare_exchange_strong(expected, error.get())) std::ignore = error.release();
}

Notes explain_status(cudaError_t status) {
  if (is_sticky(status)) {
    return {{"cause", "this or an earlier kernel corrupted the CUDA context"},
            {"fix",
             "restart the process to use CUDA again. To find the kernel, run on 'sim:0', or under "
             "compute-sanitizer with SPOOL_EAGER=1"}};
  }
  switch (status) {
    case cudaErrorUnsupportedPtxVersion:
    case cudaErrorJitCompilerNotFound:
    case cudaErrorJitCompilationDisabled:
      return {{"cause", fmt::format("the kernel has no machine code for this GPU, and the driver "
                                    "cannot compile PTX from CUDA {}.{}",
                                    CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10)},
              {"fix", "rebuild with -DCMAKE_CUDA_ARCHITECTURES=native, or update the driver"}};
    case cudaErrorNoKernelImageForDevice:
      return {{"cause", "the kernel has neither machine code nor PTX for this GPU"},
              {"fix",
               "rebuild with -DCMAKE_CUDA_ARCHITECTURES=native, or add this GPU's compute "
               "capability to that list"}};
    case cudaErrorCudartUnloading:
      return {{"cause", "the process is exiting, and the CUDA runtime has shut down"},
              {"fix", "copy the results to the CPU before main() returns"}};
    default:
      return {{"fix", "run on 'sim:0', or under compute-sanitizer with SPOOL_EAGER=1"}};
  }
}

}  // namespace

void throw_cuda_error(cudaError_t status, const char* call) {
  require_usable_cuda();
  cudaGetLastError();  // Clears it, so that the program's own checks do not find it.
  const std::string description =
      fmt::format("{} failed with {} ({}): {}", call, cudaGetErrorName(status),
                  static_cast<int>(status), cudaGetErrorString(status));
  if (status == cudaErrorMemoryAllocation) throw OutOfMemoryError(description + ".");
  if (is_sticky(status)) record_sticky_error(description);
  throw DeviceError(description + ".", explain_status(status));
}

void register_fork_handler() {
  pthread_atfork(nullptr, nullptr, [] { unusable_cause = &fork_sentinel; });
}

bool is_cuda_usable() noexcept { return unusable_cause.load(std::memory_order_acquire) == nullptr; }

void require_usable_cuda() {
  const void* cause = unusable_cause.load(std::memory_order_acquire);
  if (cause == nullptr) return;
  if (cause == &fork_sentinel) {
    throw DeviceError(
        "CUDA cannot be used in the child of a fork() that followed its initialisation.",
        {{"fix",
          "fork before the first use of a GPU, best_device() or device_count(); call exec in the "
          "child; or use 'cpu' there"}});
  }
  const auto& error = *static_cast<const StickyError*>(cause);
  Notes notes = {{"first error", error.description},
                 {"fix", "restart the process to use CUDA again"}};
  if (!error.origin.empty()) notes.push_back({"detected in", error.origin});
  throw DeviceError("CUDA is unusable after an earlier unrecoverable error.", std::move(notes));
}

}  // namespace spool::gpu::inline SPOOL_TARGET::runtime
