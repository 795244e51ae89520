#pragma once

// Turning a file's elements into a tensor's.

#include <functional>
#include <optional>

#include "spool/tensor.h"

namespace spool::io {

/// An element type as files have it, in NumPy's terms.
struct FileType {
  char kind;  ///< 'f', 'i', 'u' or 'b', or 'B' for bfloat16.
  std::size_t size;
  bool big_endian = false;
};

/// The dtype that holds all of the type's values, if there is one.
std::optional<DType> dtype_for(FileType type);
FileType file_type_of(DType dtype);

using ReadBytes = std::function<void(void* target, std::uint64_t bytes)>;

/// The caller has checked that the file holds this many elements, and that they have a dtype.
Tensor read_elements(const ReadBytes& read, FileType type, const Shape& shape);

}  // namespace spool::io
