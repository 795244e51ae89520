#pragma once

// The simulator's checked pointers.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <source_location>
#include <type_traits>

namespace spool::sim {

enum class Space : std::uint8_t { Global, Shared };

/// Memory that a launch has declared.
struct Range {
  const void* data = nullptr;
  std::size_t bytes = 0;
  bool written = false;
};

/// An address, and the bounds of the operand that it was derived from.
struct Place {
  std::uintptr_t address = 0;
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;
};

using Site = std::source_location;

struct Touch {
  std::uint16_t bytes;
  std::uint16_t alignment;
  bool writes;
};

Place declare(Range range);
Place shared_memory();

/// Both check and count an access. If it is bad they fail the launch and return harmless memory.
void* touch_global(const Place& place, Touch touch, Site site);
void* touch_shared(const Place& place, Touch touch, Site site);

/// A subscript that knows its line.
struct Subscript {
  Subscript(std::int64_t index, Site where = Site::current()) : value(index), site(where) {}
  std::int64_t value;
  Site site;
};

template <class T, Space space>
class Pointer {
 public:
  using Value = std::remove_const_t<T>;

  /// Stands for a T&, to tell reads from writes.
  class Reference {
   public:
    Reference(const Pointer& pointer, Site site) : pointer_(pointer), site_(site) {}
    Reference(const Reference&) = default;
    operator Value() const { return *pointer_.touch(false, site_); }
    const Reference& operator=(const Value& value) const {  // NOLINT(*-assign*): a proxy.
      *pointer_.touch(true, site_) = value;
      return *this;
    }
    const Reference& operator=(const Reference& other) const {  // NOLINT(*-assign*)
      return *this = static_cast<Value>(other);
    }
    void operator+=(const Value& value) const { *this = static_cast<Value>(*this) + value; }
    void operator-=(const Value& value) const { *this = static_cast<Value>(*this) - value; }
    void operator*=(const Value& value) const { *this = static_cast<Value>(*this) * value; }
    void operator/=(const Value& value) const { *this = static_cast<Value>(*this) / value; }
    Pointer operator&() const { return pointer_; }

   private:
    Pointer pointer_;
    Site site_;
  };

  Pointer() = default;
  explicit Pointer(const Place& place) : place_(place) {}
  template <class Mutable>
    requires std::is_same_v<const Mutable, T>
  Pointer(const Pointer<Mutable, space>& other) : place_(other.place()) {}

  const Place& place() const { return place_; }
  explicit operator bool() const { return place_.address != 0; }

  /// For a kernel that takes plain pointers, which nothing checks.
  explicit operator T*() const { return reinterpret_cast<T*>(place_.address); }  // NOLINT(perf*)
  explicit operator const Value*() const
    requires(!std::is_const_v<T>)
  {
    return static_cast<T*>(*this);
  }

  Pointer operator+(std::int64_t count) const {
    const std::uintptr_t bytes = static_cast<std::uintptr_t>(count) * sizeof(T);
    return Pointer({place_.address + bytes, place_.begin, place_.end});
  }
  Pointer operator-(std::int64_t count) const { return *this + -count; }
  Pointer& operator+=(std::int64_t count) { return *this = *this + count; }

  auto operator[](Subscript index) const {
    if constexpr (std::is_const_v<T>) {
      return *(*this + index.value).touch(false, index.site);
    } else {
      return Reference(*this + index.value, index.site);
    }
  }

  T* touch(bool writes, Site site) const {
    static_assert(sizeof(T) <= 256 && (space == Space::Global || sizeof(T) % 4 == 0),
                  "shared memory is checked in whole words");
    const Touch how{sizeof(T), alignof(T), writes};
    return static_cast<T*>(space == Space::Global ? touch_global(place_, how, site)
                                                  : touch_shared(place_, how, site));
  }

 private:
  Place place_;
};

}  // namespace spool::sim
