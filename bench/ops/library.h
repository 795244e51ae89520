#pragma once

// All that differs between the two builds of ops.cpp: against Spool, and against LibTorch.

#include "harness.h"

#ifdef BENCH_LIBTORCH

#include <torch/cuda.h>
#include <torch/types.h>
#include <torch/utils.h>

#define EITHER(in_spool, in_libtorch) in_libtorch

namespace bench {

using torch::Device;
using torch::set_num_threads;
using torch::Tensor;

inline Device selected_device("cpu");

inline void select_device(const std::string& name) {
  selected_device = Device(name);
  // Both libraries run at float32 accuracy. cuDNN's default is TF32.
  at::globalContext().setAllowTF32CuDNN(false);
}

template <class T>
Tensor from_values(const std::vector<T>& values, const Sizes& shape) {
  return torch::tensor(values).reshape(shape).to(selected_device);
}

inline Sizes sizes_of(const Tensor& x) { return x.sizes().vec(); }

inline void start_afresh(const Tensor& leaf) { leaf.mutable_grad().reset(); }
inline void synchronize() {
  if (selected_device.is_cuda()) torch::cuda::synchronize(selected_device.index());
}

}  // namespace bench

#else

#include <spool/autograd.h>
#include <spool/nn/attention.h>

#define EITHER(in_spool, in_libtorch) in_spool

namespace bench {

using namespace spool;

inline Device selected_device;

inline void select_device(const std::string& name) { selected_device = Device(name); }

template <class T>
Tensor from_values(const std::vector<T>& values, const Sizes& shape) {
  return tensor(values, Shape(shape.data(), shape.data() + shape.size()),
                {.device = selected_device});
}

inline Sizes sizes_of(const Tensor& x) { return {x.shape().begin(), x.shape().end()}; }

/// As in training, the leaf counts as changed, so that no packed copy of a weight is reused.
inline void start_afresh(const Tensor& leaf) {
  leaf.reset_grad();
  leaf.array().storage()->mark_written();
}

}  // namespace bench

#endif
