#pragma once

// The host's side of a kernel: its operands and its launch, from inside a Routine.

#include <array>
#include <cstring>
#include <type_traits>
#include <utility>

#include "spool/gpu/runtime.h"
#include "spool/launch.h"

namespace spool::gpu::inline SPOOL_TARGET {

/// The bytes from an operand's first element to just past its last.
std::size_t extent_in_bytes(const Operand& operand);

namespace detail {

/// Only the simulator checks bounds.
inline std::size_t get_checked_bytes(const Operand& operand) {
  return device_type == DeviceType::Sim ? extent_in_bytes(operand) : 0;
}

}  // namespace detail

/// The first element of an input or an output, or null if it is absent.
template <class T>
Global<const T> input(const Arguments& arguments, std::size_t index) {
  return global(arguments.input<T>(index),
                detail::get_checked_bytes(arguments.launch->inputs[index]));
}
template <class T>
Global<T> output(const Arguments& arguments, std::size_t index) {
  return global(arguments.output<T>(index),
                detail::get_checked_bytes(arguments.launch->outputs[index]));
}

/// `count` values in the routine's workspace, starting `skipped_bytes` into it.
template <class T>
Global<T> workspace(const Arguments& arguments, std::size_t count, std::size_t skipped_bytes = 0) {
  if (count == 0) return {};
  auto* first = static_cast<std::byte*>(arguments.workspace) + skipped_bytes;
  return global(reinterpret_cast<T*>(first), count * sizeof(T));
}

/// Enough blocks of `threads` for a loop over `count` items in steps of the whole grid.
inline Grid grid_for(std::int64_t count, int threads = 256) {
  constexpr std::int64_t most_blocks = std::int64_t{1} << 20;
  const std::int64_t blocks = (count + threads - 1) / threads;
  return {.blocks = blocks < most_blocks ? blocks : most_blocks, .threads = threads};
}

namespace detail {

void start(const Arguments& arguments, KernelCall call);

/// Gives the simulator the memory that has been declared since the last call.
void attach_declarations(KernelCall& call);

/// Each parameter's offset, then the total size.
template <class... Values>
inline constexpr auto parameter_offsets = [] {
  const std::size_t sizes[] = {sizeof(Values)..., 0};
  const std::size_t alignments[] = {alignof(Values)..., 1};
  std::array<std::size_t, sizeof...(Values) + 1> offsets{};
  std::size_t end = 0;
  for (std::size_t index = 0; index < offsets.size(); ++index) {
    offsets[index] = (end + alignments[index] - 1) / alignments[index] * alignments[index];
    end = offsets[index] + sizes[index];
  }
  return offsets;
}();

template <class Value, class Given>
void append(KernelCall& call, std::size_t index, const Given& given) {
  static_assert(std::is_trivially_copyable_v<Value>, "a kernel's parameters are copied as bytes");
  const Value& value = static_cast<Value>(given);
  std::memcpy(call.parameters.data() + call.offsets[index], &value, sizeof(Value));
}

template <class... Parameters, std::size_t... index>
void run_thread(const KernelCall& call, std::index_sequence<index...>) {
  reinterpret_cast<void (*)(Parameters...)>(call.function)(
      *reinterpret_cast<const std::remove_cvref_t<Parameters>*>(call.parameters.data() +
                                                                call.offsets[index])...);
}

template <class... Parameters, class... Values>
KernelCall make_call(void (*kernel)(Parameters...), const Grid& grid, const Values&... values) {
  static_assert(sizeof...(Values) == sizeof...(Parameters), "give each parameter one value");
  const auto& offsets = detail::parameter_offsets<std::remove_cvref_t<Parameters>...>;
  KernelCall call;
  call.function = reinterpret_cast<void (*)()>(kernel);
  call.grid = grid;
  call.parameters.resize(offsets.back());
  call.offsets = {offsets.data(), sizeof...(Parameters)};
  [[maybe_unused]] std::size_t index = 0;
  (detail::append<std::remove_cvref_t<Parameters>>(call, index++, values), ...);
#ifdef SPOOL_SIMULATED
  call.run_thread = [](const KernelCall& self) {
    detail::run_thread<Parameters...>(self, std::index_sequence_for<Parameters...>());
  };
  attach_declarations(call);
#endif
  return call;
}

}  // namespace detail

/// Stands for kernel<<<grid>>>(values...) on the device's compute stream.
template <class... Parameters, class... Values>
void launch(const Arguments& arguments, void (*kernel)(Parameters...), const Grid& grid,
            const Values&... values) {
  detail::start(arguments, detail::make_call(kernel, grid, values...));
}

/// The same for a kernel that accesses no global memory but its launch's operands and workspace,
/// and none before wait_for_predecessors(). In a graph it runs beside independent kernels, and on
/// sm_90 it starts before its predecessors end (programmatic dependent launch).
template <class... Parameters, class... Values>
void launch_programmatic(const Arguments& arguments, void (*kernel)(Parameters...), Grid grid,
                         const Values&... values) {
  grid.programmatic = true;
  launch(arguments, kernel, grid, values...);
}

/// A static object of this type gives `kernel` its implementation for the target being compiled.
struct Implementation {
  Implementation(Kernel& kernel, Kernel::Prepare prepare) {
    kernel.implement(device_type, prepare);
  }
};

}  // namespace spool::gpu::inline SPOOL_TARGET
