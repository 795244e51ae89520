#pragma once

// How a GPU runs the float32 matmuls and convolutions that this thread queues. The CPU ignores it.

#include <utility>

#include "spool/context.h"

namespace spool {

/// Sets the thread's ProductMode for its lifetime. Backward uses the mode that forward had.
class [[maybe_unused]] ProductScope {
 public:
  [[nodiscard]] explicit ProductScope(ProductMode mode)
      : outer_(std::exchange(context().products, mode)) {}
  ~ProductScope() { context().products = outer_; }
  ProductScope(const ProductScope&) = delete;
  ProductScope& operator=(const ProductScope&) = delete;

 private:
  ProductMode outer_;
};

/// Mixed precision. Factors are rounded on their way into the tensor cores, and activations that
/// the program does not hold are stored in 16 bits. Every tensor that it holds stays float32.
/// With Float16, train through an optim::LossScaler.
class [[maybe_unused]] Autocast : ProductScope {
 public:
  [[nodiscard]] explicit Autocast(Precision precision)
      : ProductScope({precision, context().products.contender}) {}
};

}  // namespace spool
