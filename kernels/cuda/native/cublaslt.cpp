#include "cuda/vendor.h"

#if __has_include(<cublasLt.h>)

#include <cublasLt.h>
#include <fmt/core.h>

#include <map>
#include <memory>
#include <mutex>

#include "cuda/gpu_backend.h"
#include "cuda/native/library.h"
#include "cuda/native/native.h"
#include "spool/error.h"

namespace spool::gpu::inline SPOOL_TARGET::vendor {
namespace {

struct CublasLt : Library {
  CublasLt() : Library("libcublasLt", CUBLAS_VER_MAJOR) {}

  SPOOL_LIBRARY_FUNCTION(cublasLtCreate);
  SPOOL_LIBRARY_FUNCTION(cublasLtGetStatusName);
  SPOOL_LIBRARY_FUNCTION(cublasLtMatmul);
  SPOOL_LIBRARY_FUNCTION(cublasLtMatmulAlgoGetHeuristic);
  SPOOL_LIBRARY_FUNCTION(cublasLtMatmulDescCreate);
  SPOOL_LIBRARY_FUNCTION(cublasLtMatmulDescDestroy);
  SPOOL_LIBRARY_FUNCTION(cublasLtMatmulDescSetAttribute);
  SPOOL_LIBRARY_FUNCTION(cublasLtMatmulPreferenceCreate);
  SPOOL_LIBRARY_FUNCTION(cublasLtMatmulPreferenceDestroy);
  SPOOL_LIBRARY_FUNCTION(cublasLtMatmulPreferenceSetAttribute);
  SPOOL_LIBRARY_FUNCTION(cublasLtMatrixLayoutCreate);
  SPOOL_LIBRARY_FUNCTION(cublasLtMatrixLayoutDestroy);
  SPOOL_LIBRARY_FUNCTION(cublasLtMatrixLayoutSetAttribute);

  std::mutex mutex;
  std::map<int, cublasLtHandle_t> handles;  // By device. Threads may share one.
};

CublasLt& library() {
  static auto& instance = *new CublasLt;
  return instance;
}

void check(cublasStatus_t status, const char* call) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw DeviceError(
      fmt::format("{} failed with {}.", call, library().cublasLtGetStatusName(status)),
      {{"fix", "use Contender::TapReuse, which runs Spool's own kernels"}});
}

#define SPOOL_LT_CALL(function, ...) check(library().function(__VA_ARGS__), #function)

/// `device` is current.
cublasLtHandle_t handle_for(int device) {
  const std::lock_guard lock(library().mutex);
  cublasLtHandle_t& handle = library().handles[device];
  if (handle == nullptr) SPOOL_LT_CALL(cublasLtCreate, &handle);
  return handle;
}

// The library allocates each descriptor, since the release that is loaded may need more room than
// these headers know of.
using Operation = std::shared_ptr<cublasLtMatmulDescOpaque_t>;
using Preference = std::shared_ptr<cublasLtMatmulPreferenceOpaque_t>;
using MatrixLayout = std::shared_ptr<cublasLtMatrixLayoutOpaque_t>;

MatrixLayout layout_of(const Matrix& matrix, std::int64_t batch) {
  cublasLtMatrixLayout_t made = nullptr;
  const cudaDataType type = matrix.dtype == DType::BFloat16  ? CUDA_R_16BF
                            : matrix.dtype == DType::Float16 ? CUDA_R_16F
                                                             : CUDA_R_32F;
  SPOOL_LT_CALL(cublasLtMatrixLayoutCreate, &made, type, matrix.rows, matrix.columns,
                matrix.leading);
  MatrixLayout layout(made, library().cublasLtMatrixLayoutDestroy);
  const auto set = [&](cublasLtMatrixLayoutAttribute_t attribute, auto value) {
    SPOOL_LT_CALL(cublasLtMatrixLayoutSetAttribute, made, attribute, &value, sizeof(value));
  };
  set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<std::int32_t>(batch));
  set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, std::int64_t{matrix.batch_stride});
  return layout;
}

Operation operation_of(const Gemm& gemm) {
  // By Precision. Each allows a rounding, and does not demand it.
  constexpr cublasComputeType_t types[] = {CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_32F_FAST_TF32,
                                           CUBLAS_COMPUTE_32F_FAST_16BF,
                                           CUBLAS_COMPUTE_32F_FAST_16F};
  cublasLtMatmulDesc_t made = nullptr;
  const Precision rounding = gemm.a.dtype == DType::Float32 ? gemm.precision : Precision::Float32;
  SPOOL_LT_CALL(cublasLtMatmulDescCreate, &made, types[static_cast<int>(rounding)], CUDA_R_32F);
  Operation operation(made, library().cublasLtMatmulDescDestroy);
  for (const auto& [attribute, matrix] : {std::pair(CUBLASLT_MATMUL_DESC_TRANSA, gemm.a),
                                          std::pair(CUBLASLT_MATMUL_DESC_TRANSB, gemm.b)}) {
    const std::int32_t transform = matrix.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    SPOOL_LT_CALL(cublasLtMatmulDescSetAttribute, made, attribute, &transform, sizeof(transform));
  }
  return operation;
}

// Left to itself, the heuristic assumes no workspace and 256-byte alignment.
Preference make_preference() {
  cublasLtMatmulPreference_t made = nullptr;
  SPOOL_LT_CALL(cublasLtMatmulPreferenceCreate, &made);
  Preference preference(made, library().cublasLtMatmulPreferenceDestroy);
  const auto set = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    SPOOL_LT_CALL(cublasLtMatmulPreferenceSetAttribute, made, attribute, &value, sizeof(value));
  };
  set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, std::uint64_t{32} << 20);
  // Splits of k are added in float32, in a fixed order.
  set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
      std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  for (const auto attribute :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    set(attribute, std::uint32_t{alignment});
  }
  return preference;
}

static_assert(block_alignment % 256 == 0, "cuBLASLt needs this of its workspace");

}  // namespace

std::optional<Routine> prepare(const Gemm& gemm, int device) {
  if (!library().complete()) return std::nullopt;
  const Operation operation = operation_of(gemm);
  const MatrixLayout a = layout_of(gemm.a, gemm.batch);
  const MatrixLayout b = layout_of(gemm.b, gemm.batch);
  const MatrixLayout d = layout_of(gemm.d, gemm.batch);
  const Preference preference = make_preference();

  const runtime::OnDevice scope(device);
  cublasLtHandle_t handle = handle_for(device);
  cublasLtMatmulHeuristicResult_t choice = {};
  int found = 0;
  const cublasStatus_t status =
      library().cublasLtMatmulAlgoGetHeuristic(handle, operation.get(), a.get(), b.get(), d.get(),
                                               d.get(), preference.get(), 1, &choice, &found);
  if (status != CUBLAS_STATUS_SUCCESS || found == 0 || choice.state != CUBLAS_STATUS_SUCCESS) {
    return std::nullopt;
  }

  const auto run = [=](const Arguments& arguments) {
    cudaStream_t stream = GpuBackend::of(arguments).stream().handle;
    const runtime::OnDevice running(device);
    const float one = 1;
    const float zero = 0;
    void* result = arguments.outputs[0];
    SPOOL_LT_CALL(cublasLtMatmul, handle, operation.get(), &one,
                  address_of(gemm.a.source, arguments), a.get(),
                  address_of(gemm.b.source, arguments), b.get(), &zero, result, d.get(), result,
                  d.get(), &choice.algo, arguments.workspace, choice.workspaceSize, stream);
  };
  return Routine{run, choice.workspaceSize};
}

}  // namespace spool::gpu::inline SPOOL_TARGET::vendor

#else

std::optional<spool::Routine> spool::gpu::vendor::prepare(const Gemm&, int) { return std::nullopt; }

#endif
