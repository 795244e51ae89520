#pragma once

// One group of a layer or group norm, which stays in cache between the passes over it.

#include "cpu/workers.h"

namespace spool::cpu {

template <class T>
struct NormGroup {
  const T* x;
  const T* weight;
  Index channels;
  Index points;
};

template <class T>
struct NormLoops {
  void (*forward)(NormGroup<T>, const T* bias, double eps, T* y, T* moments);

  /// Writes dx, and adds to the other two gradients.
  void (*backward)(NormGroup<T>, const T* dy, const T* moments, T* dx, T* dweight, T* dbias);
};

/// For float and double.
template <class T>
const NormLoops<T>& norm_loops();

}  // namespace spool::cpu
