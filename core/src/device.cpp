#include "spool/device.h"

#include <fmt/core.h>

#include <charconv>
#include <ostream>
#include <string_view>

#include "spool/error.h"

namespace spool {
namespace {

constexpr std::string_view type_names[device_type_count] = {"cpu", "cuda", "sim"};

Device parse(std::string_view name) {
  const std::size_t colon = name.find(':');
  int index = 0;
  bool valid = true;
  if (colon != std::string_view::npos) {
    const char* end = name.data() + name.size();
    const auto [stop, error] = std::from_chars(name.data() + colon + 1, end, index);
    valid = error == std::errc() && stop == end && index >= 0;
  }
  for (std::size_t type = 0; valid && type < device_type_count; ++type) {
    if (name.substr(0, colon) == type_names[type]) {
      return Device(static_cast<DeviceType>(type), index);
    }
  }
  throw DeviceError(fmt::format("'{}' is not a device name.", name),
                    {{"fix", "write 'cpu', 'cuda:N' or 'sim:N', with N from 0"}});
}

}  // namespace

Device::Device(const char* name) : Device(parse(name != nullptr ? name : "")) {}
Device::Device(const std::string& name) : Device(parse(name)) {}

std::string to_string(Device device) {
  if (device == Device()) return "cpu";
  return fmt::format("{}:{}", type_names[static_cast<int>(device.type())], device.index());
}

std::ostream& operator<<(std::ostream& out, Device device) { return out << to_string(device); }

}  // namespace spool
