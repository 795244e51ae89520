#include "cpu/platform.h"

#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "cpu/conv_moments.h"
#include "cpu/pace.h"
#include "cpu/pages.h"
#include "cpu/updates.h"
#include "spool/backend.h"
#include "spool/kernels/rewrites.h"

namespace spool::cpu {
namespace {

class CpuBackend final : public Backend {
 public:
  CpuBackend() : Backend(Device()) {}

  std::size_t capacity() const override { return capacity_; }
  void* reserve(std::size_t bytes) override { return allocate_pages(bytes); }
  void unreserve(void* block) noexcept override { std::free(block); }

  void upload(void* target, const void* host, std::size_t bytes) override {
    std::memcpy(target, host, bytes);
  }
  void download(void* host, const void* source, std::size_t bytes) override {
    std::memcpy(host, source, bytes);
  }
  void copy_from(Backend& /*peer*/, void* target, const void* source, std::size_t bytes) override {
    std::memcpy(target, source, bytes);
  }

  void run(const Launch& launch, const Routine& routine, const Arguments& arguments) override {
    if (!launch.guarded || arguments.fault->ticket == 0) routine.run(arguments);
  }
  void run_plan(std::unique_ptr<Replay>& replay, const std::function<void()>& steps) override {
    if (!replay) replay = std::make_unique<Pace>();
    static_cast<Pace&>(*replay).run(steps);
  }
  void synchronize() override {}

  std::span<const Rewrite> rewrites() const override {
    static constexpr Rewrite table[] = {{"gates", kernels::gate_before_unpooling},
                                        {"epilogues", kernels::fuse_epilogues},
                                        {"moments", fuse_conv_moments},
                                        {"maps", kernels::fuse_maps},
                                        {"channels last", kernels::put_channels_last},
                                        {"updates", join_updates}};
    return table;
  }

 private:
  std::size_t capacity_ = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
};

}  // namespace

void install() {
  install_attention();
  install_conv();
  install_index();
  install_map();
  install_matmul();
  install_norm();
  install_order();
  install_pool();
  install_random();
  install_resample();
  install_rows();
  register_platform(DeviceType::Cpu, {.device_count = [] { return 1; },
                                      .open = [](int) -> std::unique_ptr<Backend> {
                                        return std::make_unique<CpuBackend>();
                                      }});
}

}  // namespace spool::cpu
