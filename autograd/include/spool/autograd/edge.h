#pragma once

#include <utility>

namespace spool::autograd {

class Node;

/// Shared ownership of a Node. Dropping a chain of any length takes constant stack.
class NodePtr {
 public:
  NodePtr() = default;
  explicit NodePtr(Node* node) : node_(node) {
    if (node_ != nullptr) retain(node_);
  }
  NodePtr(const NodePtr& other) : NodePtr(other.node_) {}
  NodePtr(NodePtr&& other) noexcept : node_(std::exchange(other.node_, nullptr)) {}
  NodePtr& operator=(NodePtr other) noexcept {
    std::swap(node_, other.node_);
    return *this;
  }
  ~NodePtr() {
    if (node_ != nullptr) release(node_);
  }

  Node* get() const { return node_; }
  Node* operator->() const { return node_; }
  explicit operator bool() const { return node_ != nullptr; }

 private:
  static void retain(Node* node) noexcept;
  static void release(Node* node) noexcept;

  Node* node_ = nullptr;
};

/// Where a tensor's gradient goes: to one output of the node that made it.
struct Edge {
  NodePtr node;
  int output = 0;

  explicit operator bool() const { return static_cast<bool>(node); }
};

}  // namespace spool::autograd
