#pragma once

// The tape is a graph of nodes, one for each recorded op. To add to it, see record.h.

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "spool/recycling.h"
#include "spool/tensor.h"

namespace spool::autograd {

class Backward;
class Recomputation;

/// What a node knows about an input: where its gradient goes, and what that must look like.
struct Input {
  Edge edge;  ///< Empty if the input needs no gradient.
  Shape shape;
  DType dtype = DType::Float32;
  Device device;
};

/// An input's bit in a set of inputs. Past the 32nd they share bits, which can only keep too much.
constexpr std::uint32_t bit_of_input(std::size_t input) { return std::uint32_t{1} << (input % 32); }

/// Values kept for a derivative. A Tensor handle would not do: an output's handle owns its node,
/// so the two would keep each other alive.
struct Saved {
  Array array;  ///< Undefined if no gradient needs it, or once it is freed.
  std::int64_t version = 0;
  const char* name = nullptr;
  Edge edge;                     ///< Its own place on the tape, for higher derivatives.
  int output = -1;               ///< Which output of the saving node it is, if any.
  std::uint32_t needed_for = 0;  ///< See Keep.
  int recomputed = -1;           ///< Under checkpoint(): the number by which to ask for the array.

  /// A row-major copy of `array` if that is borrowed or lent, since its owner can write unreported.
  /// A broadcast axis has one element in it.
  std::shared_ptr<Storage> snapshot;

  Array get_values() const;

  bool stale() const { return array.defined() && array.storage()->version() != version; }
};

/// What only few nodes have.
struct Attachments {
  struct OutputHook {
    int output;
    std::shared_ptr<Hook> hook;
  };

  struct Retained {
    int output;
    std::weak_ptr<Tensor> grad;
  };

  std::vector<OutputHook> hooks;
  std::vector<Retained> retained;  ///< Outputs that called retain_grad().
  std::shared_ptr<Recomputation> recomputation;
};

/// One recorded op. Its edges never change, and they lead only to nodes with a lower `sequence`.
class Node {
 public:
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  virtual ~Node() = default;

  // NOLINTNEXTLINE(misc-new-delete-overloads): only the sized delete can find the right shelf.
  static void* operator new(std::size_t bytes) { return take_block(bytes); }
  static void operator delete(void* node, std::size_t bytes) { recycle_block(node, bytes); }

  /// Turns the gradients of the outputs into those of the inputs.
  virtual void derive(Backward& back) = 0;

  /// Gives the node the next sequence number. Call it once its edges are in place.
  void enter_tape();

  Attachments& attach();

  /// Null unless the node was recorded under checkpoint().
  Recomputation* recomputation() const {
    return attachments != nullptr ? attachments->recomputation.get() : nullptr;
  }

  Origin origin;
  std::span<Input> inputs;  ///< A leaf's node has none.
  std::span<Saved> saved;
  int output_count = 1;
  ProductMode products = context().products;  ///< Its derivative runs at the same precision.
  std::uint64_t sequence = 0;
  Origin freed_by;  ///< The backward call that dropped `saved`; until then its op is null.
  std::unique_ptr<Attachments> attachments;

 protected:
  Node() : origin(context().origin) {}

 private:
  friend class NodePtr;

  std::atomic<std::uint32_t> owners_ = 0;
  Node* next_to_delete_ = nullptr;
};

/// Where the gradient of `tensor` goes; empty if it needs none.
inline Edge edge_of(const Tensor& tensor) {
  return tensor.requires_grad() ? tensor.state()->edge : Edge{};
}

}  // namespace spool::autograd
