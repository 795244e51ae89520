#pragma once

// How ops hand work to a device.

#include <cstddef>
#include <initializer_list>
#include <span>

#include "spool/array.h"
#include "spool/launch.h"

namespace spool {

/// A launch as an op states it. It refers to the caller's values, which submit() copies.
struct Request {
  const Kernel* kernel = nullptr;
  std::span<const Array* const> inputs;  ///< An undefined Array is an absent operand.
  std::span<const Array* const> outputs;
  std::span<const std::byte> attributes;
  std::span<const Scalar> scalars;
  bool guarded = false;    ///< See Launch::guarded.
  bool skippable = false;  ///< See Launch::skippable.
};

/// Queues the launch on the device of its outputs and counts its writes. A launch whose outputs
/// are all empty is only counted.
void submit(const Request& request);

template <Attributes T>
void submit(const Kernel& kernel, std::initializer_list<const Array*> inputs,
            std::initializer_list<const Array*> outputs, const T& attributes,
            std::initializer_list<Scalar> scalars = {}) {
  submit({.kernel = &kernel,
          .inputs = {inputs.begin(), inputs.size()},
          .outputs = {outputs.begin(), outputs.size()},
          .attributes = std::as_bytes(std::span(&attributes, 1)),
          .scalars = {scalars.begin(), scalars.size()}});
}

/// Queues a copy between contiguous arrays of one dtype and element count on different devices.
void transfer(const Array& target, const Array& source);

/// Starts all that this thread has queued, and waits only where a kernel may have raised a fault.
/// If it throws for a device, no launch of the open LaunchGroup there has changed anything.
void flush();

/// The same for the other devices, so that their faults come to light before updates are queued.
void flush_all_but(Device device);

/// Starts the same work as flush(), but leaves its error to the next read or flush(). Afterwards
/// Storage::is_lost() is final for its results.
void start_queued_work();

/// The same, on the devices where a queued kernel can raise a fault.
void start_queued_checks();

/// The guarded launches that this thread submits during its life are queued all or not at all.
/// To submit one with a lost operand throws, and only flush() or commit() starts them.
class LaunchGroup {
 public:
  LaunchGroup();
  ~LaunchGroup();  ///< Without commit(), removes those that have not started.
  LaunchGroup(const LaunchGroup&) = delete;
  LaunchGroup& operator=(const LaunchGroup&) = delete;

  void commit();

 private:
  bool is_committed_ = false;
};

}  // namespace spool
