#pragma once

// Layers without parameters.

#include "spool/nn/layer.h"
#include "spool/ops/elementwise.h"
#include "spool/ops/reduce.h"

namespace spool::nn {

struct InPlaceOptions {
  bool inplace = false;  ///< Overwrites the input.
};

class ReLU : public BuiltIn<ReLU> {
 public:
  explicit ReLU(InPlaceOptions options = {}) : options_(options) {}
  Tensor forward(const Tensor& x) const { return options_.inplace ? x.relu_() : relu(x); }

 private:
  InPlaceOptions options_;
};

class LeakyReLU : public BuiltIn<LeakyReLU> {
 public:
  explicit LeakyReLU(double negative_slope = 0.01) : negative_slope_(negative_slope) {}
  Tensor forward(const Tensor& x) const { return leaky_relu(x, negative_slope_); }

 private:
  double negative_slope_;
};

struct GELU : BuiltIn<GELU> {
  Tensor forward(const Tensor& x) const { return gelu(x); }
};

struct SiLU : BuiltIn<SiLU> {
  Tensor forward(const Tensor& x) const { return silu(x); }
};

struct Tanh : BuiltIn<Tanh> {
  Tensor forward(const Tensor& x) const { return tanh(x); }
};

struct Sigmoid : BuiltIn<Sigmoid> {
  Tensor forward(const Tensor& x) const { return sigmoid(x); }
};

struct Identity : BuiltIn<Identity> {
  Tensor forward(const Tensor& x) const { return x; }
};

class Softmax : public BuiltIn<Softmax> {
 public:
  explicit Softmax(std::int64_t dim) : dim_(dim) {}
  Tensor forward(const Tensor& x) const { return softmax(x, dim_); }

 private:
  std::int64_t dim_;
};

class Flatten : public BuiltIn<Flatten> {
 public:
  explicit Flatten(std::int64_t start_dim = 1, std::int64_t end_dim = -1)
      : start_dim_(start_dim), end_dim_(end_dim) {}
  Tensor forward(const Tensor& x) const { return x.flatten(start_dim_, end_dim_); }

 private:
  std::int64_t start_dim_;
  std::int64_t end_dim_;
};

class Dropout : public BuiltIn<Dropout> {
 public:
  explicit Dropout(double p = 0.5, InPlaceOptions options = {}, Where where = Where::current());
  Tensor forward(const Tensor& x) const;

 private:
  double p_;
  InPlaceOptions options_;
};

}  // namespace spool::nn
