#pragma once

// One model on several devices, with the result of one device.

#include "spool/ops/batch.h"
#include "spool/parallel/data_parallel.h"
#include "spool/parallel/pieces.h"
#include "spool/parallel/world.h"
