#pragma once

#include "spool/io/arrays.h"

namespace spool::io {

struct Safetensors {
  TensorMap tensors;
  Metadata metadata;
};

/// Reads only the tensors whose names are `wanted`, but checks all of the header.
Safetensors read_safetensors(const std::string& path,
                             const std::function<bool(const std::string& name)>& wanted);

}  // namespace spool::io
