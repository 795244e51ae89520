#pragma once

// All of Spool.

#include "spool/autocast.h"
#include "spool/autograd.h"
#include "spool/gpu_availability.h"
#include "spool/io.h"
#include "spool/nn.h"
#include "spool/optim.h"
#include "spool/parallel.h"
#include "spool/tuning.h"
