#include "spool/autograd/node.h"

namespace spool::autograd {

void Node::enter_tape() {
  static constinit std::atomic<std::uint64_t> next = 1;
  sequence = next.fetch_add(1, std::memory_order_relaxed);
}

Attachments& Node::attach() {
  if (attachments == nullptr) attachments = std::make_unique<Attachments>();
  return *attachments;
}

void NodePtr::retain(Node* node) noexcept { node->owners_.fetch_add(1, std::memory_order_relaxed); }

void NodePtr::release(Node* node) noexcept {
  if (node->owners_.fetch_sub(1, std::memory_order_acq_rel) != 1) return;

  // Deleting a node releases its inputs. They wait in a list, or a long tape would recurse deeply.
  static constinit thread_local Node* waiting = nullptr;
  static constinit thread_local bool deleting = false;
  node->next_to_delete_ = std::exchange(waiting, node);
  if (std::exchange(deleting, true)) return;
  while (waiting != nullptr) delete std::exchange(waiting, waiting->next_to_delete_);
  deleting = false;
}

}  // namespace spool::autograd
