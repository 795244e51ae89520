#include "spool/kernels/random.h"

#include <algorithm>
#include <numbers>

#include "cpu/platform.h"
#include "cpu/simd/copy.h"
#include "cpu/simd/formulas.h"
#include "cpu/simd/random.h"
#include "spool/kernels/convert.h"

namespace spool::cpu {
namespace {

/// The Box-Muller transform of kernels::sample(), on many pairs at once.
template <class T>
void make_normal(T* first, T* second, Index count) {
  using kernels::Formula;
  const auto apply = [count](Formula formula, T* out, const T* in) {
    loops<T>().formula(formula)(out, in, nullptr, nullptr, nullptr, count);
  };
  T radii[philox_batch] = {};
  for (Index at = 0; at < count; ++at) radii[at] = 1 - first[at];
  for (Index at = 0; at < count; ++at) second[at] *= 2 * std::numbers::pi_v<T>;
  apply(Formula::Log, radii, radii);
  apply(Formula::Cos, first, second);
  apply(Formula::Sin, second, second);
  for (Index at = 0; at < count; ++at) {
    const T radius = std::sqrt(-2 * radii[at]);
    first[at] *= radius;
    second[at] *= radius;
  }
}

template <class T>
Routine prepare_random(const Launch& launch) {
  const auto distribution = launch.attributes<kernels::Distribution>();
  const Index count = launch.outputs[0].shape.numel();
  const int parts = parts_for(8.0 * count, count);
  return {[=](const Arguments& arguments) {
    const auto seed = arguments.scalars[0].to<std::uint64_t>();
    const auto stream = arguments.scalars[1].to<std::uint64_t>();
    const auto first = arguments.scalars[2].to<Index>();
    T* output = arguments.output<T>(0);
    parallel(parts, [&](int part) {
      const Range range = share(count, part, parts);
      for (Index at = range.begin; at < range.end;) {
        const Index skipped = (first + at) % 4;
        const Index taken = std::min(range.end - at, 4 * philox_batch - skipped);
        const Index blocks = round_up(divide_up(skipped + taken, 4), 16);
        float uniform[4][philox_batch];
        uniform_blocks(uniform, seed, stream, (first + at) / 4, blocks);
        T samples[4][philox_batch];
        for (int word = 0; word < 4; ++word) std::copy_n(uniform[word], blocks, samples[word]);
        if (distribution == kernels::Distribution::Normal) {
          make_normal(samples[0], samples[1], blocks);
          make_normal(samples[2], samples[3], blocks);
        }
        T in_order[4 * philox_batch];
        copy_plane<T>({in_order, 4, 1}, {samples[0], 1, philox_batch}, blocks, 4);
        std::copy_n(in_order + skipped, taken, output + at);
        at += taken;
      }
    });
  }};
}

}  // namespace

void install_random() {
  kernels::random_kernel.implement(DeviceType::Cpu, [](const Launch& launch) {
    return kernels::with_real_type(launch.outputs[0].dtype,
                                   [&]<class T>(T) { return prepare_random<T>(launch); });
  });
}

}  // namespace spool::cpu
