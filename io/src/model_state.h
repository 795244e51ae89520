#pragma once

// Matching a file's tensors with a model's, by name.

#include "spool/io/arrays.h"
#include "spool/io/checkpoint.h"

namespace spool::io {

/// Removes the tensors whose names start with `prefix`, and returns them without it.
TensorMap extract(TensorMap& tensors, const std::string& prefix);

/// Checks the file's tensors against the model's. The result copies them in.
Stateful::Commit prepare_model(const nn::Module& model, TensorMap all, const LoadOptions& options,
                               LoadResult& result);

}  // namespace spool::io
