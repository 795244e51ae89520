#pragma once

#include <span>
#include <vector>

#include "spool/autograd/node.h"

namespace spool::autograd {

/// The nodes that a root depends on, newest first. That puts each before all of its inputs.
struct Walk {
  /// A node, and where its entries in `links` start. Stops are known by their positions.
  struct Stop {
    Node* node;
    int first_link;
  };

  /// Leaves out the nodes whose sequence is below `oldest`.
  explicit Walk(Node* root, std::uint64_t oldest = 0);

  /// For each input of a stop, the stop that its edge leads to, or -1.
  std::span<int> links_of(int stop) {
    return {links.data() + stops[stop].first_link, stops[stop].node->inputs.size()};
  }

  /// The node's stop, or -1.
  int find(const Node* node) const;

  std::vector<Stop> stops;
  std::vector<int> links;
};

}  // namespace spool::autograd
