#include "walk.h"

#include <algorithm>

namespace spool::autograd {

// Always taking the newest node makes all edges into one node come out of the heap together, so
// there is no need for a set of visited nodes, or for marks that another pass could disturb.
Walk::Walk(Node* root, std::uint64_t oldest) {
  struct Arrival {
    std::uint64_t sequence;
    Node* node;
    int link;
    bool operator<(const Arrival& other) const { return sequence < other.sequence; }
  };
  constexpr std::size_t usual_size = 40;
  std::vector<Arrival> heap;
  heap.reserve(usual_size);
  stops.reserve(usual_size);
  links.reserve(2 * usual_size);

  heap.push_back({root->sequence, root, -1});
  while (!heap.empty()) {
    std::pop_heap(heap.begin(), heap.end());
    const Arrival arrival = heap.back();
    heap.pop_back();
    if (stops.empty() || stops.back().node != arrival.node) {
      stops.push_back({arrival.node, static_cast<int>(links.size())});
      for (const Input& input : arrival.node->inputs) {
        if (input.edge && input.edge.node->sequence >= oldest) {
          heap.push_back(
              {input.edge.node->sequence, input.edge.node.get(), static_cast<int>(links.size())});
          std::push_heap(heap.begin(), heap.end());
        }
        links.push_back(-1);
      }
    }
    if (arrival.link >= 0) links[arrival.link] = static_cast<int>(stops.size()) - 1;
  }
}

int Walk::find(const Node* node) const {
  const auto at = std::partition_point(stops.begin(), stops.end(), [&](const Stop& stop) {
    return stop.node->sequence > node->sequence;
  });
  return at != stops.end() && at->node == node ? static_cast<int>(at - stops.begin()) : -1;
}

}  // namespace spool::autograd
