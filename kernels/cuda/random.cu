#include "spool/kernels/random.h"

#include "cuda/platform.h"
#include "cuda/walk.h"
#include "spool/gpu.h"
#include "spool/kernels/convert.h"

namespace spool::gpu::inline SPOOL_TARGET {
namespace {

using kernels::PhiloxBlock;

constexpr int block_samples = 4;

template <class T>
struct alignas(block_samples * sizeof(T) < 16 ? block_samples * sizeof(T) : 16) Samples {
  T values[block_samples];
};

template <class T>
struct RealSampler {
  using Value = T;
  __device__ void operator()(const PhiloxBlock& block, T* samples) const {
    kernels::sample(distribution, block, samples);
  }
  kernels::Distribution distribution;
};

struct MaskSampler {
  using Value = bool;
  __device__ void operator()(const PhiloxBlock& block, bool* samples) const {
    for (int i = 0; i < block_samples; ++i) {
      samples[i] = kernels::unit_interval(block.words[i]) >= threshold;
    }
  }
  float threshold;
};

struct IntegerSampler {
  using Value = std::int64_t;
  __device__ void operator()(const PhiloxBlock& block, std::int64_t* samples) const {
    for (int i = 0; i < block_samples; ++i) {
      samples[i] = low + __umulhi(block.words[i] >> 8 << 8, count);  // unit_interval()'s 24 bits.
    }
  }
  std::int64_t low;
  std::uint32_t count;
  int padding = 0;  // Graph replay compares parameters as bytes.
};

struct StreamRange {
  std::uint64_t seed, stream;
  std::int64_t first, count;
  std::int64_t is_packed;  // Each Philox block fills an aligned Samples of the output.
};

// A thread for each Philox block. The first and the last may be partly outside the output.
template <class Sampler>
__global__ void draw_samples(StreamRange range, Sampler sampler,
                             Global<typename Sampler::Value> output) {
  using Block = Samples<typename Sampler::Value>;
  const std::int64_t skipped = range.first % block_samples;
  wait_for_predecessors();
#pragma unroll 1
  for (std::int64_t block = first_item(); block * block_samples - skipped < range.count;
       block += item_step()) {
    Block samples;
    sampler(kernels::philox(range.seed, range.stream, range.first / block_samples + block),
            samples.values);
    const std::int64_t start = block * block_samples - skipped;
    if (range.is_packed && start + block_samples <= range.count) {
      cast<Block>(output)[block] = samples;
      continue;
    }
#pragma unroll
    for (int i = 0; i < block_samples; ++i) {
      if (start + i >= 0 && start + i < range.count) output[start + i] = samples.values[i];
    }
  }
}

template <class Sampler>
void launch_sampler(const Arguments& arguments, Sampler sampler) {
  const auto get_scalar = [&](int index) { return arguments.scalars[index].to<std::int64_t>(); };
  const std::int64_t count = arguments.launch->outputs[0].shape.numel();
  const StreamRange range{static_cast<std::uint64_t>(get_scalar(0)),
                          static_cast<std::uint64_t>(get_scalar(1)), get_scalar(2), count,
                          get_scalar(2) % block_samples == 0 && is_aligned(arguments.outputs[0])};
  // A large output has several blocks for each thread, which share the key schedule.
  const std::int64_t blocks_per_thread = count < 1 << 21 ? 1 : 4;
  launch_programmatic(arguments, draw_samples<Sampler>,
                      grid_for(count / block_samples / blocks_per_thread + 2), range, sampler,
                      output<typename Sampler::Value>(arguments, 0));
}

Routine prepare_random(const Launch& call) {
  const auto distribution = call.attributes<kernels::Distribution>();
  return kernels::with_real_type(call.outputs[0].dtype, [&]<class T>(T) {
    return Routine{[=](const Arguments& arguments) {
      launch_sampler(arguments, RealSampler<T>{distribution});
    }};
  });
}

Routine prepare_random_mask(const Launch& /*call*/) {
  return {[](const Arguments& arguments) {
    launch_sampler(arguments, MaskSampler{arguments.scalars[3].to<float>()});
  }};
}

Routine prepare_random_integer(const Launch& /*call*/) {
  return {[](const Arguments& arguments) {
    launch_sampler(arguments, IntegerSampler{arguments.scalars[3].to<std::int64_t>(),
                                             arguments.scalars[4].to<std::uint32_t>()});
  }};
}

}  // namespace

void install_random() {
  kernels::random_kernel.implement(device_type, prepare_random);
  kernels::random_mask_kernel.implement(device_type, prepare_random_mask);
  kernels::random_integer_kernel.implement(device_type, prepare_random_integer);
}

}  // namespace spool::gpu::inline SPOOL_TARGET
