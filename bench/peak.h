#pragma once

namespace bench {

/// Float32 multiply-adds in registers, on all of Spool's threads, counted as two operations each.
double peak_flops();

/// Bytes read plus written each second by a copy that is too large for the caches.
double peak_bytes();

}  // namespace bench
