#pragma once

// Moves one panel of a convolution's weight to and from the order in which products read it.

#include "cpu/conv_geometry.h"

namespace spool::cpu {

/// The terms of some channels, with the columns contiguous. It moves fastest as
/// [channel][tap][column], with no gaps between the rows.
template <class T>
struct WeightPanel {
  T* data;
  Index tap_stride;
  Index channel_stride;

  Index group;
  Range depth;
  Range columns;
};

/// For float and double.
template <class T>
void read_weights(const ConvGeometry& geometry, const WeightPanel<T>& panel, const T* weight);

template <class T>
void write_weights(const ConvGeometry& geometry, const WeightPanel<T>& panel, T* weight);

}  // namespace spool::cpu
