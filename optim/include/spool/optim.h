#pragma once

// Optimizers, and what goes with them.

#include "spool/optim/adam.h"
#include "spool/optim/clip.h"
#include "spool/optim/ema.h"
#include "spool/optim/loss_scaler.h"
#include "spool/optim/schedule.h"
#include "spool/optim/sgd.h"
