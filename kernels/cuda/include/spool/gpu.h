#pragma once

// All that a .cu file needs to run on both "cuda:N" and "sim:N". See docs/gpu.md.

#include "spool/gpu/device.h"
#include "spool/gpu/launch.h"
#include "spool/gpu/ptx.h"
#include "spool/queue.h"
