#pragma once

// The options and the output that only GPUs and their simulator have.

#include <spool/device.h>
#include <spool/product_mode.h>

#include <functional>
#include <map>
#include <string>

#include "case.h"

namespace bench {

std::map<std::string, spool::Precision> precisions();
std::map<std::string, spool::Contender> contenders();

inline bool is_simulated(spool::Device device) { return device.type() == spool::DeviceType::Sim; }

/// Whether a case that has run under Contender::Vendor needs a library that did not load. Spool's
/// own kernels then ran, and their time must not pass for the vendor's.
bool misses_a_vendor(const Case& what, spool::Device device);

/// What a steady call does on a simulated device, whose times would mean nothing.
std::string counts_of(const std::function<void()>& call, spool::Device device);

}  // namespace bench
