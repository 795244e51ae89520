#pragma once

// Modules, layers and initialisers.

#include "spool/nn/activation.h"
#include "spool/nn/attention.h"
#include "spool/nn/container.h"
#include "spool/nn/conv.h"
#include "spool/nn/init.h"
#include "spool/nn/layer.h"
#include "spool/nn/linear.h"
#include "spool/nn/norm.h"
#include "spool/nn/pool.h"
#include "spool/nn/summary.h"
