#pragma once

// A launch as planners and back ends see it. To queue one, see queue.h.

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <string>
#include <type_traits>
#include <vector>

#include "spool/device.h"
#include "spool/dtype.h"
#include "spool/product_mode.h"
#include "spool/scalar.h"
#include "spool/shape.h"

namespace spool {

class Backend;
struct Kernel;

inline constexpr std::size_t max_operands = 32;  ///< Inputs plus outputs of one launch.
inline constexpr std::size_t max_scalars = 16;

/// Attributes are compared as bytes, so they may have no padding and no floating-point member.
template <class T>
concept Attributes = std::has_unique_object_representations_v<T>;

/// An array that a launch reads or writes, without its address.
struct Operand {
  int slot = -1;  ///< Which storage of the batch; -1 for an optional operand that is absent.
  DType dtype = DType::Float32;
  Device device;
  std::int64_t offset = 0;  ///< In elements, from the slot's base.
  Shape shape;
  Shape strides;

  bool present() const { return slot >= 0; }
  friend bool operator==(const Operand&, const Operand&) = default;
};

/// All that is fixed about a kernel call. Addresses and scalar values come as Arguments.
struct Launch {
  const Kernel* kernel = nullptr;
  std::vector<Operand> inputs;
  std::vector<Operand> outputs;
  std::vector<int> scalars;  ///< Positions among the batch's scalars.
  std::vector<std::int64_t> attribute_words;
  bool guarded = false;  ///< Must change nothing once a fault is raised, as an optimizer's update.
  bool skippable = false;  ///< If an input has no values, the outputs keep theirs.
  ProductMode products;    ///< The thread's, when the launch was queued.
  int source = 0;          ///< The position in the batch of the launch that this one came from.

  template <Attributes T>
  T attributes() const {
    T value;
    auto* bytes = reinterpret_cast<unsigned char*>(&value);
    const std::size_t stored = attribute_words.size() * sizeof(std::int64_t);
    std::memset(bytes, 0, sizeof(T));
    if (stored > 0)
      std::memcpy(bytes, attribute_words.data(), stored < sizeof(T) ? stored : sizeof(T));
    return value;
  }

  template <Attributes T>
  void set_attributes(const T& value) {
    attribute_words.assign((sizeof(T) + sizeof(std::int64_t) - 1) / sizeof(std::int64_t), 0);
    std::memcpy(attribute_words.data(), &value, sizeof(T));
  }
};

/// Where a kernel reports a bad value. It lives on the device; the first report stays.
struct Fault {
  std::int32_t ticket = 0;  ///< Zero while all is well, or else the reporter's Arguments::ticket.
  std::int64_t position = 0;
  std::int64_t value = 0;
  std::int64_t limit = 0;
};

/// What Arguments::fault points into: a flush's first fault, and a bit for each launch that raised
/// one, so that the results of the others stay valid.
struct FaultRecord {
  static constexpr int word_count = 64;
  static constexpr int get_word_index(std::int32_t ticket) { return ticket / 32 % word_count; }
  static constexpr std::uint32_t get_bit(std::int32_t ticket) { return 1U << ticket % 32; }

  Fault first;
  std::uint32_t raised_bits[word_count] = {};
};

/// Names a storage's present values. The default names none: they may change unseen.
struct Stamp {
  std::uint64_t storage = 0;
  std::int64_t version = 0;

  friend bool operator==(const Stamp&, const Stamp&) = default;
};

/// What may change from one run of a launch to the next.
struct Arguments {
  void* const* inputs = nullptr;  ///< First elements; null where the operand is absent.
  void* const* outputs = nullptr;
  const Scalar* scalars = nullptr;
  void* workspace = nullptr;  ///< Routine::workspace_bytes of scratch memory on the device.
  Fault* fault = nullptr;
  std::int32_t ticket = 0;
  Backend* backend = nullptr;
  Stamp stamp;  ///< Of Routine::cached_input.
  const Launch* launch = nullptr;

  template <class T>
  const T* input(std::size_t index) const {
    return static_cast<const T*>(inputs[index]);
  }
  template <class T>
  T* output(std::size_t index) const {
    return static_cast<T*>(outputs[index]);
  }
};

/// Says that a routine reads no element of the input after it has written that element of the
/// output. If the two have one layout, a plan may then give them the same memory.
struct Overwrite {
  int output;
  int input;
};

/// A launch made ready for one back end: tiles chosen and tables built once, then run many times.
/// `run` needs no new memory, so a plan that has its memory cannot fail half way.
struct Routine {
  std::function<void(const Arguments&)> run;
  std::size_t workspace_bytes = 0;
  int cached_input = -1;  ///< An input that it derives something from, and may keep that.
  std::vector<Overwrite> overwrites;
  std::size_t host_bytes = 0;  ///< Of the tables that `run` holds, which the plan cache counts.
};

/// A kind of device work, with an implementation for each type of device.
struct Kernel {
  using Prepare = Routine (*)(const Launch&);

  const char* name;

  /// Set for a kernel that can raise a Fault: throws the error that explains it.
  void (*throw_fault)(const Fault&) = nullptr;

  /// Optional: what to print about a launch's attributes in a plan.
  std::string (*detail)(const Launch&) = nullptr;

  /// It takes operands of any strides, so a plan may choose the layout of its temporaries.
  bool any_strides = false;

  std::array<Prepare, device_type_count> implementations = {};

  void implement(DeviceType type, Prepare prepare) {
    implementations[static_cast<std::size_t>(type)] = prepare;
  }
};

}  // namespace spool
