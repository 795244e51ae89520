#pragma once

// Tensor, its ops, and all that controls or shows the tape.

#include "spool/autograd/checkpoint.h"
#include "spool/autograd/debug.h"
#include "spool/autograd/function.h"
#include "spool/autograd/grad.h"
#include "spool/autograd/inspect.h"
#include "spool/generator.h"
#include "spool/ops.h"
#include "spool/profiler.h"
#include "spool/runtime.h"
