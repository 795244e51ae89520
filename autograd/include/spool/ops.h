#pragma once

// Tensor and every op.

#include "spool/ops/conv.h"
#include "spool/ops/create.h"
#include "spool/ops/elementwise.h"
#include "spool/ops/index.h"
#include "spool/ops/interpolate.h"
#include "spool/ops/loss.h"
#include "spool/ops/matmul.h"
#include "spool/ops/norm.h"
#include "spool/ops/order.h"
#include "spool/ops/pool.h"
#include "spool/ops/rearrange.h"
#include "spool/ops/reduce.h"
#include "spool/tensor.h"
