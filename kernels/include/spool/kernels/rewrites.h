#pragma once

// The fusions that back ends choose from. Apply them in this order.

#include "spool/graph.h"

namespace spool::kernels {

/// Where a max pool follows a relu, applies the relu's gate to the pooled gradient, which is
/// smaller.
void gate_before_unpooling(Graph& graph);

/// Lets a matmul or a convolution do the residual add, relu or relu's gate that follows it.
void fuse_epilogues(Graph& graph);

/// Joins maps over one domain, sums included, so that what passes between them is never stored.
void fuse_maps(Graph& graph);

/// Puts the channels last in the temporaries around convolutions.
void put_channels_last(Graph& graph);

}  // namespace spool::kernels
