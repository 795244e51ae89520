#pragma once

#include <iosfwd>

#include "spool/nn/module.h"

namespace spool::nn {

/// A table of the modules and their parameter counts, with totals.
std::string summary(const Module& model);

/// Adds each module's output shape. It runs the model once, and changes nothing in it.
std::string summary(const Module& model, TensorArg input);

std::ostream& operator<<(std::ostream& out, const Module& model);

}  // namespace spool::nn
