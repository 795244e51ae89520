#pragma once

// Files of arrays. Readers give CPU tensors, and check a header against the file's size before they
// allocate. Writers take any device and strides, and replace the file whole or not at all.

#include <map>

#include "spool/tensor.h"

namespace spool::io {

using TensorMap = std::map<std::string, Tensor>;
using Metadata = std::map<std::string, std::string>;

/// safetensors.
TensorMap load_tensors(const std::string& path, Where where = Where::current());
Metadata load_metadata(const std::string& path, Where where = Where::current());
void save_tensors(const TensorMap& tensors, const std::string& path, const Metadata& metadata = {},
                  Where where = Where::current());

/// NumPy's format, in either byte order and either axis order. Integer types that Spool lacks are
/// widened to int32 or int64.
Tensor read_npy(const std::string& path, Where where = Where::current());
void write_npy(const Tensor& tensor, const std::string& path, Where where = Where::current());

/// MNIST's format, plain or gzipped.
Tensor read_idx(const std::string& path, Where where = Where::current());

}  // namespace spool::io
