#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "spool/allocator.h"
#include "spool/device.h"
#include "spool/graph.h"

namespace spool {

/// Every block, and every temporary in an arena, starts at a multiple of this.
inline constexpr std::size_t block_alignment = 256;

/// What a back end keeps from one run of a plan to the next.
class Replay {
 public:
  virtual ~Replay() = default;
};

/// Whether `device` shares the kernel's routine with the CPU, as for a transfer or a collective.
inline bool is_host_routine(const Kernel& kernel, Device device) {
  return kernel.implementations[static_cast<std::size_t>(device.type())] ==
         kernel.implementations[static_cast<std::size_t>(DeviceType::Cpu)];
}

/// A copy within a device. Its addresses and size are multiples of `unit`.
struct CopyRange {
  static constexpr std::int64_t unit = 4;
  static constexpr std::size_t max_count = 8;  ///< In one call.

  void* target;
  const void* source;
  std::size_t bytes;
};

/// One device. Any thread may call it, and it does its work in the order of the calls.
class Backend {
 public:
  explicit Backend(Device device) : device_(device), memory_(*this) {}
  virtual ~Backend() = default;

  Device device() const { return device_; }
  CachingAllocator& memory() { return memory_; }

  /// The device's memory, in bytes.
  virtual std::size_t capacity() const = 0;

  /// Memory from the system, or null. Only the caching allocator calls these two.
  virtual void* reserve(std::size_t bytes) = 0;
  virtual void unreserve(void* block) noexcept = 0;

  /// Says that nothing may depend on these bytes. The simulator poisons them.
  virtual void mark_uninitialized(void* /*data*/, std::size_t /*bytes*/) {}

  /// Both return when `host` is free to use, which for an upload may be before the copy is done.
  virtual void upload(void* target, const void* host, std::size_t bytes) = 0;
  virtual void download(void* host, const void* source, std::size_t bytes) = 0;

  /// Copies from another device of this type, in order with the work of both.
  virtual void copy_from(Backend& peer, void* target, const void* source, std::size_t bytes) = 0;

  virtual void run(const Launch& /*launch*/, const Routine& routine, const Arguments& arguments) {
    routine.run(arguments);
  }

  /// Calls `steps`, which does one run of a plan. `replay` belongs to the plan, and starts as null.
  virtual void run_plan(std::unique_ptr<Replay>& /*replay*/, const std::function<void()>& steps) {
    steps();
  }

  /// Whether a plan runs faster if its addresses repeat. Only then are the next two called.
  virtual bool replays_graphs() const { return false; }

  /// Called at the start of `steps`, to bring inputs to fixed addresses.
  virtual void copy_ranges(std::span<const CopyRange> /*ranges*/) {}

  /// Called at the end of `steps` for each new result of one element, which the host may read next.
  virtual void mark_scalar_result(const void* /*data*/, std::size_t /*bytes*/) {}

  /// The steps for which a plan keeps a temporary after its last use, so that the next user of its
  /// memory need not wait for that one.
  virtual int get_reuse_delay(std::size_t /*bytes*/) const { return 0; }

  /// Waits for all work so far.
  virtual void synchronize() = 0;

  /// The fusions that suit this device, in the order to apply them.
  virtual std::span<const Rewrite> rewrites() const { return {}; }

 private:
  Device device_;
  CachingAllocator memory_;
};

/// A type of device.
struct Platform {
  int (*device_count)() = nullptr;
  std::unique_ptr<Backend> (*open)(int index) = nullptr;

  /// Why there is no device, for the error. Optional.
  std::string (*explain_absence)() = nullptr;

  /// Why the kernels cannot run on a counted device, or empty if they can. Optional.
  std::string (*explain_unsupported)(int index) = nullptr;
};

/// Call before main() starts. Devices open on first use.
void register_platform(DeviceType type, Platform platform);

/// Throws DeviceError if the program has no such device.
Backend& backend_of(Device device);

}  // namespace spool
