#pragma once

// For kernels that read every dtype as it is stored, so that no op has to widen its input first.

#include "spool/kernels/convert.h"

namespace spool::kernels {

/// The type in which elements of type Stored are computed, as compute_type() gives for a dtype.
template <class Stored>
using ComputeType = std::conditional_t<std::is_integral_v<Stored>, std::int64_t,
                                       std::conditional_t<is_narrow_float<Stored>, float, Stored>>;

/// The element type of a sum of elements of type Stored.
template <class Stored>
using SumType = std::conditional_t<std::is_integral_v<Stored>, std::int64_t, Stored>;

/// As with_element_type, but bool is read as a byte, which saves an instantiation.
template <class Visit>
auto dispatch_stored_type(DType dtype, Visit visit) {
  switch (dtype) {
    case DType::Float16:
      return visit(Half{});
    case DType::BFloat16:
      return visit(BFloat16{});
    case DType::Int32:
      return visit(std::int32_t{});
    case DType::Bool:
    case DType::UInt8:
      return visit(std::uint8_t{});
    default:
      return with_compute_type(dtype, visit);
  }
}

}  // namespace spool::kernels
