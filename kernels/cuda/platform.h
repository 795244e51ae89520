#pragma once

#include "spool/gpu/target.h"

namespace spool::gpu::inline SPOOL_TARGET {

/// Registers the devices and their kernels. It does not touch the driver.
void install();

void install_attention();
void install_batch_norm();
void install_group_norm();
void install_index();
void install_map();
void install_order();
void install_pools();
void install_positions();
void install_products();
void install_random();
void install_resample();
void install_rows();
void install_side_streams();
void install_user_streams();

}  // namespace spool::gpu::inline SPOOL_TARGET
