#pragma once

#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <string>

namespace spool {

enum class DeviceType : std::uint8_t { Cpu, Cuda, Sim };
inline constexpr std::size_t device_type_count = 3;

/// Where a tensor lives: "cpu", "cuda:N" or "sim:N". "cuda" and "sim" mean number 0.
class Device {
 public:
  constexpr Device() = default;
  constexpr explicit Device(DeviceType type, int index = 0) : type_(type), index_(index) {}
  Device(const char* name);
  Device(const std::string& name);

  constexpr DeviceType type() const { return type_; }
  constexpr int index() const { return index_; }
  constexpr bool is_cpu() const { return type_ == DeviceType::Cpu; }

  friend constexpr bool operator==(Device a, Device b) {
    return a.type_ == b.type_ && a.index_ == b.index_;
  }

 private:
  DeviceType type_ = DeviceType::Cpu;
  int index_ = 0;
};

std::string to_string(Device device);
std::ostream& operator<<(std::ostream& out, Device device);

}  // namespace spool
