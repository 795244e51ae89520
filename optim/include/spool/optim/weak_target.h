#pragma once

#include <memory>

namespace spool::optim::detail {

/// A base class for weak references that follow an object when it is moved, and expire when it is
/// destroyed or assigned to.
class WeakTarget {
 public:
  using Reference = std::weak_ptr<WeakTarget*>;

  WeakTarget(const WeakTarget&) = delete;
  WeakTarget& operator=(const WeakTarget&) = delete;

  Reference get_reference() const { return address_; }

 protected:
  WeakTarget() = default;
  ~WeakTarget() = default;
  WeakTarget(WeakTarget&& other) noexcept : address_(std::move(other.address_)) {
    update_address();
  }
  WeakTarget& operator=(WeakTarget&& other) noexcept {
    address_ = std::move(other.address_);
    update_address();
    return *this;
  }

 private:
  void update_address() {
    if (address_ != nullptr) *address_ = this;
  }

  std::shared_ptr<WeakTarget*> address_ = std::make_shared<WeakTarget*>(this);
};

}  // namespace spool::optim::detail
