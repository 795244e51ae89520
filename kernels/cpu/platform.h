#pragma once

namespace spool::cpu {

/// Registers the device and its kernels.
void install();

// Each family of kernels registers itself from its own file.
void install_attention();
void install_conv();
void install_index();
void install_map();
void install_matmul();
void install_norm();
void install_order();
void install_pool();
void install_random();
void install_resample();
void install_rows();

}  // namespace spool::cpu
