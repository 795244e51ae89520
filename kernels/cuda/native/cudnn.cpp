// Convolution through cuDNN's graph API.

#include "cuda/vendor.h"

#if __has_include(<cudnn_graph.h>)

#include <cudnn.h>
#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "cuda/gpu_backend.h"
#include "cuda/native/library.h"
#include "cuda/native/native.h"
#include "spool/error.h"

// The attributes that take a handle are marked deprecated, but early 9.x releases have no others.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

namespace spool::gpu::inline SPOOL_TARGET::vendor {
namespace {

/// A handle belongs to one device, and to one thread at a time.
struct Session {
  std::mutex mutex;
  cudnnHandle_t handle = nullptr;
};

struct Cudnn : Library {
  Cudnn() : Library("libcudnn", CUDNN_MAJOR) {}

  SPOOL_LIBRARY_FUNCTION(cudnnCreate);
  SPOOL_LIBRARY_FUNCTION(cudnnSetStream);
  SPOOL_LIBRARY_FUNCTION(cudnnGetErrorString);
  SPOOL_LIBRARY_FUNCTION(cudnnBackendCreateDescriptor);
  SPOOL_LIBRARY_FUNCTION(cudnnBackendDestroyDescriptor);
  SPOOL_LIBRARY_FUNCTION(cudnnBackendSetAttribute);
  SPOOL_LIBRARY_FUNCTION(cudnnBackendGetAttribute);
  SPOOL_LIBRARY_FUNCTION(cudnnBackendFinalize);
  SPOOL_LIBRARY_FUNCTION(cudnnBackendExecute);

  std::mutex mutex;
  std::map<int, Session> sessions;
};

Cudnn& library() {
  static auto& instance = *new Cudnn;
  return instance;
}

void check(cudnnStatus_t status, const char* call) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  throw DeviceError(fmt::format("{} failed with {}.", call, library().cudnnGetErrorString(status)),
                    {{"fix", "use Contender::TapReuse, which runs Spool's own kernels"}});
}

#define SPOOL_CUDNN_CALL(function, ...) check(library().function(__VA_ARGS__), #function)

/// Copies share one descriptor, which keeps those that it was given alive.
class Descriptor {
 public:
  using Name = cudnnBackendAttributeName_t;
  using Type = cudnnBackendAttributeType_t;

  explicit Descriptor(cudnnBackendDescriptorType_t type) {
    cudnnBackendDescriptor_t made = nullptr;
    SPOOL_CUDNN_CALL(cudnnBackendCreateDescriptor, type, &made);
    handle_.reset(made, library().cudnnBackendDestroyDescriptor);
  }

  cudnnBackendDescriptor_t handle() const {
    return static_cast<cudnnBackendDescriptor_t>(handle_.get());
  }

  Descriptor& set(Name name, Type type, std::int64_t count, const void* values) {
    SPOOL_CUDNN_CALL(cudnnBackendSetAttribute, handle(), name, type, count, values);
    return *this;
  }
  template <class T>
  Descriptor& set(Name name, Type type, T value) {
    return set(name, type, 1, static_cast<const void*>(&value));
  }
  Descriptor& set(Name name, std::int64_t value) { return set(name, CUDNN_TYPE_INT64, value); }
  Descriptor& set(Name name, const Shape& values) {
    return set(name, CUDNN_TYPE_INT64, values.rank(), values.begin());
  }
  Descriptor& set(Name name, const Descriptor& other) {
    keep(other);
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, other.handle());
  }

  void keep(const Descriptor& other) { parts_.push_back(other); }

  /// Returns how many values there were.
  std::int64_t get(Name name, Type type, std::int64_t room, void* values) const {
    std::int64_t count = 0;
    SPOOL_CUDNN_CALL(cudnnBackendGetAttribute, handle(), name, type, room, &count, values);
    return std::min(count, room);
  }

  /// cuDNN fills descriptors that the caller has made.
  std::vector<Descriptor> get(Name name, cudnnBackendDescriptorType_t type,
                              std::int64_t room) const {
    std::vector<Descriptor> found;
    std::vector<cudnnBackendDescriptor_t> handles(room);
    for (auto& handle : handles) handle = found.emplace_back(type).handle();
    const std::int64_t count =
        get(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, room, static_cast<void*>(handles.data()));
    found.erase(found.begin() + count, found.end());
    return found;
  }

  /// False if cuDNN does not support what it describes.
  bool try_finalize() const {
    return library().cudnnBackendFinalize(handle()) == CUDNN_STATUS_SUCCESS;
  }
  const Descriptor& finalize() const {
    SPOOL_CUDNN_CALL(cudnnBackendFinalize, handle());
    return *this;
  }

 private:
  std::vector<Descriptor> parts_;
  std::shared_ptr<void> handle_;
};

constexpr std::int64_t id_of(Source source) { return static_cast<std::int64_t>(source) + 1; }

Descriptor describe(const Layout& layout, DType dtype) {
  const cudnnDataType_t type = dtype == DType::BFloat16  ? CUDNN_DATA_BFLOAT16
                               : dtype == DType::Float16 ? CUDNN_DATA_HALF
                                                         : CUDNN_DATA_FLOAT;
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, type)
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, layout.sizes)
      .set(CUDNN_ATTR_TENSOR_STRIDES, layout.strides)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, id_of(layout.source))
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, std::int64_t{alignment})
      .finalize();
}

/// What cuDNN calls the parts of one pass.
struct Names {
  cudnnBackendDescriptorType_t operation;
  Descriptor::Name x, w, y, window, alpha, beta;
};

#define SPOOL_NAMES(kind, pass, x, w, y)                    \
  {CUDNN_BACKEND_OPERATION_CONVOLUTION_##kind##_DESCRIPTOR, \
   CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_##x,           \
   CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_##w,           \
   CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_##y,           \
   CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_CONV_DESC,     \
   CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_ALPHA,         \
   CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_BETA}

constexpr Names names_by_pass[] = {SPOOL_NAMES(FORWARD, FORWARD, X, W, Y),
                                   SPOOL_NAMES(BACKWARD_DATA, BWD_DATA, DX, W, DY),
                                   SPOOL_NAMES(BACKWARD_FILTER, BWD_FILTER, X, DW, DY)};

/// Not yet finalized.
Descriptor describe(const Correlation& call) {
  const Descriptor window =
      Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
          .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
          .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE,
               CUDNN_CROSS_CORRELATION)
          .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, std::int64_t{call.strides.rank()})
          .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, call.padding_before)
          .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, call.padding_after)
          .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, call.dilations)
          .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, call.strides)
          .finalize();
  const Names& names = names_by_pass[static_cast<int>(call.pass)];
  return Descriptor(names.operation)
      .set(names.x, describe(call.x, call.dtype))
      .set(names.w, describe(call.w, call.dtype))
      .set(names.y, describe(call.y, call.dtype))
      .set(names.window, window)
      .set(names.alpha, CUDNN_TYPE_FLOAT, 1.0F)
      .set(names.beta, CUDNN_TYPE_FLOAT, 0.0F);
}

bool is_acceptable(const Descriptor& configuration, Precision precision) {
  const std::vector<Descriptor> engine =
      configuration.get(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1);
  if (engine.empty()) return false;
  cudnnBackendNumericalNote_t notes[CUDNN_NUMERICAL_NOTE_TYPE_COUNT] = {};
  const std::int64_t count = engine[0].get(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                                           CUDNN_TYPE_NUMERICAL_NOTE, std::ssize(notes), notes);
  // The other notes are down-conversion, reduced precision, nondeterminism, FFT and Winograd.
  return std::all_of(notes, notes + count, [&](cudnnBackendNumericalNote_t note) {
    return note == CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP ||
           (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && precision != Precision::Float32);
  });
}

std::int64_t workspace_of(const Descriptor& plan) {
  std::int64_t bytes = 0;
  plan.get(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &bytes);
  return bytes;
}

/// The first acceptable plan in cuDNN's own order of merit.
std::optional<Descriptor> find_plan(const Descriptor& graph, cudnnHandle_t handle,
                                    Precision precision) {
  constexpr std::int64_t most_workspace = std::int64_t{1} << 30;
  for (const auto mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    Descriptor heuristic(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    heuristic.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
        .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
    if (!heuristic.try_finalize()) continue;
    std::int64_t count = 0;
    SPOOL_CUDNN_CALL(cudnnBackendGetAttribute, heuristic.handle(), CUDNN_ATTR_ENGINEHEUR_RESULTS,
                     CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, &count, nullptr);
    if (count == 0) continue;
    for (const Descriptor& configuration :
         heuristic.get(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, count)) {
      if (!is_acceptable(configuration, precision)) continue;
      Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
      plan.keep(heuristic);
      plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle)
          .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration);
      if (plan.try_finalize() && workspace_of(plan) <= most_workspace) return plan;
    }
  }
  return std::nullopt;
}

void execute(const Descriptor& plan, Session& session, int device, const Arguments& arguments) {
  constexpr Source sources[] = {Source::FirstInput, Source::SecondInput, Source::Output};
  std::int64_t ids[3];
  void* addresses[3];
  std::ranges::transform(sources, ids, id_of);
  std::ranges::transform(sources, addresses,
                         [&](Source source) { return address_of(source, arguments); });
  Descriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  pack.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, 3, ids)
      .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, 3,
           static_cast<void*>(addresses))
      .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, arguments.workspace)
      .finalize();

  cudaStream_t stream = GpuBackend::of(arguments).stream().handle;
  const runtime::OnDevice scope(device);
  const std::lock_guard lock(session.mutex);
  SPOOL_CUDNN_CALL(cudnnSetStream, session.handle, stream);
  SPOOL_CUDNN_CALL(cudnnBackendExecute, session.handle, plan.handle(), pack.handle());
}

Session& session_of(int device) {
  const std::lock_guard lock(library().mutex);
  return library().sessions[device];
}

}  // namespace

std::optional<Routine> prepare(const Correlation& call, int device) {
  if (!library().complete()) return std::nullopt;
  const Descriptor operation = describe(call);
  if (!operation.try_finalize()) return std::nullopt;

  const runtime::OnDevice scope(device);
  Session& session = session_of(device);
  const std::lock_guard lock(session.mutex);
  if (session.handle == nullptr) SPOOL_CUDNN_CALL(cudnnCreate, &session.handle);
  Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  graph.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation)
      .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, session.handle);
  if (!graph.try_finalize()) return std::nullopt;
  const std::optional<Descriptor> plan = find_plan(graph, session.handle, call.precision);
  if (!plan) return std::nullopt;
  return Routine{[plan = *plan, &session, device](const Arguments& arguments) {
                   execute(plan, session, device, arguments);
                 },
                 static_cast<std::size_t>(workspace_of(*plan))};
}

}  // namespace spool::gpu::inline SPOOL_TARGET::vendor

#else

std::optional<spool::Routine> spool::gpu::vendor::prepare(const Correlation&, int) {
  return std::nullopt;
}

#endif
