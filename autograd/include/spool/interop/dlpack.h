#pragma once

// Tensors to and from PyTorch, NumPy and others, through DLPack 0.6 or newer.

#ifndef DLPACK_DLPACK_H_  // Another library may have brought its own copy.
#include <dlpack/dlpack.h>
#endif

#include "spool/interop.h"

namespace spool {
namespace detail {

inline constexpr std::uint8_t dlpack_bool = 6;  // kDLBool, which DLPack 0.6 has no name for.

inline constexpr std::pair<DType, std::uint8_t> dlpack_codes[] = {
    {DType::Float16, kDLFloat},   {DType::Float32, kDLFloat}, {DType::Float64, kDLFloat},
    {DType::BFloat16, kDLBfloat}, {DType::Int32, kDLInt},     {DType::Int64, kDLInt},
    {DType::UInt8, kDLUInt},      {DType::Bool, dlpack_bool}};

inline DLDataType to_dlpack(DType dtype) {
  DLDataType type{0, static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
  for (const auto& [ours, code] : dlpack_codes) {
    if (ours == dtype) type.code = code;
  }
  return type;
}

inline DType from_dlpack(DLDataType type) {
  for (const auto& [ours, code] : dlpack_codes) {
    if (type.code == code && type.bits == 8 * size_of(ours) && type.lanes == 1) return ours;
  }
  throw DTypeError(
      "Spool has no dtype for DLPack's type code " + std::to_string(type.code) + " with " +
          std::to_string(type.lanes) + " x " + std::to_string(type.bits) + " bits.",
      {{"fix", "convert it to float16, bfloat16, float32, float64, int32, int64, uint8 or bool"}});
}

inline DLDevice to_dlpack(Device device) {
  if (device.is_cpu()) return {kDLCPU, 0};
  return {device.type() == DeviceType::Cuda ? kDLCUDA : kDLExtDev, device.index()};
}

inline Device from_dlpack(DLDevice device) {
  switch (device.device_type) {
    case kDLCPU:
    case kDLCUDAHost:
      return {};
    case kDLCUDA:
    case kDLCUDAManaged:
      return Device(DeviceType::Cuda, device.device_id);
    case kDLExtDev:
      return Device(DeviceType::Sim, device.device_id);
    default:
      throw DeviceError(
          "Spool has no device of DLPack's type " + std::to_string(device.device_type) + ".",
          {{"fix", "move the array to the CPU or to CUDA first"}});
  }
}

/// What a DLManagedTensor of Spool's keeps alive.
struct DlpackLoan {
  static void end(DLManagedTensor* self) { delete static_cast<DlpackLoan*>(self->manager_ctx); }

  Array array;
  Memory memory;
  DLManagedTensor managed{};
};

/// Gives a DLManagedTensor back to its producer.
struct DlpackDebt {
  DlpackDebt() = default;
  DlpackDebt(const DlpackDebt&) = delete;
  DlpackDebt& operator=(const DlpackDebt&) = delete;
  ~DlpackDebt() {
    if (managed != nullptr && managed->deleter != nullptr) managed->deleter(managed);
  }

  DLManagedTensor* managed = nullptr;
};

}  // namespace detail

/// As lend(). The consumer calls its `deleter` once, on any thread. sim:N is kDLExtDev.
[[nodiscard]] inline DLManagedTensor* to_dlpack(TensorArg tensor) {
  const OpScope scope("to_dlpack", tensor.where);
  auto* loan = new detail::DlpackLoan{tensor->array(), lend(tensor)};
  Memory& memory = loan->memory;
  loan->managed = {
      {memory.data, detail::to_dlpack(memory.device), memory.shape.rank(),
       detail::to_dlpack(memory.dtype), memory.shape.begin(), memory.strides.begin(), 0},
      loan,
      detail::DlpackLoan::end};
  return &loan->managed;
}

/// As borrow(). Spool calls the `deleter`, unless this throws: then `managed` is still yours.
inline Tensor from_dlpack(DLManagedTensor* managed, Where where = Where::current()) {
  const OpScope scope("from_dlpack", where);
  if (managed == nullptr) throw ValueError("from_dlpack got a null pointer.");
  if (managed->deleter == detail::DlpackLoan::end) {
    // Spool's own storage comes back as itself, so that it keeps one count of writes.
    Tensor same(static_cast<detail::DlpackLoan*>(managed->manager_ctx)->array);
    managed->deleter(managed);
    return same;
  }

  const DLTensor& given = managed->dl_tensor;
  if (given.ndim < 0 || (given.ndim > 0 && given.shape == nullptr)) {
    throw ValueError("from_dlpack got a DLTensor without a valid shape.");
  }
  const auto per_axis = [&](const std::int64_t* values) {
    return values != nullptr ? Shape(values, values + given.ndim) : Shape();
  };
  const auto debt = std::make_shared<detail::DlpackDebt>();
  auto* const base = static_cast<std::byte*>(given.data);
  Tensor tensor = borrow(Memory{.data = base != nullptr ? base + given.byte_offset : nullptr,
                                .dtype = detail::from_dlpack(given.dtype),
                                .shape = per_axis(given.shape),
                                .strides = per_axis(given.strides),
                                .device = detail::from_dlpack(given.device),
                                .owner = debt});
  debt->managed = managed;
  return tensor;
}

}  // namespace spool
