#pragma once

// Checkpoints, data files and batches.

#include "spool/io/arrays.h"
#include "spool/io/checkpoint.h"
#include "spool/io/loader.h"
#include "spool/io/series.h"
