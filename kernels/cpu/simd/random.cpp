#include "cpu/simd/random.h"

#include "spool/kernels/philox.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/random.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {

void fill_blocks(float (&samples)[4][philox_batch], std::uint64_t seed, std::uint64_t stream,
                 Index first, Index count) {
#if HWY_TARGET == HWY_SCALAR
  for (Index at = 0; at < count; ++at) {
    const kernels::PhiloxBlock block = kernels::philox(seed, stream, first + at);
    for (int word = 0; word < 4; ++word) {
      samples[word][at] = kernels::unit_interval(block.words[word]);
    }
  }
#else
  // kernels::philox() with a block in each lane. Only the low half of a lane counts.
  namespace hn = hwy::HWY_NAMESPACE;
  const hn::ScalableTag<std::uint64_t> d;
  const hn::Repartition<std::uint32_t, decltype(d)> halves;
  const hn::Rebind<std::uint32_t, decltype(d)> words;
  const hn::Rebind<float, decltype(d)> floats;
  for (Index at = 0; at < count; at += hn::Lanes(d)) {
    const auto block = hn::Iota(d, 0) + hn::Set(d, first + at);
    hn::Vec<decltype(d)> x[] = {block, hn::ShiftRight<32>(block), hn::Set(d, stream),
                                hn::Set(d, stream >> 32)};
    for (std::uint64_t round = 0; round < 10; ++round) {
      const auto p0 = hn::MulEven(hn::BitCast(halves, x[0]), hn::Set(halves, 0xd2511f53U));
      const auto p1 = hn::MulEven(hn::BitCast(halves, x[2]), hn::Set(halves, 0xcd9e8d57U));
      x[0] = hn::ShiftRight<32>(p1) ^ x[1] ^ hn::Set(d, seed + round * 0x9e3779b9U);
      x[2] = hn::ShiftRight<32>(p0) ^ x[3] ^ hn::Set(d, (seed >> 32) + round * 0xbb67ae85U);
      x[1] = p1;
      x[3] = p0;
    }
    for (int word = 0; word < 4; ++word) {
      const auto bits = hn::ShiftRight<8>(hn::TruncateTo(words, x[word]));
      const auto whole =
          hn::ConvertTo(floats, hn::BitCast(hn::RebindToSigned<decltype(words)>(), bits));
      hn::StoreU(whole * hn::Set(floats, 0x1p-24F), floats, samples[word] + at);
    }
  }
#endif
}

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::cpu {

HWY_EXPORT(fill_blocks);

void uniform_blocks(float (&samples)[4][philox_batch], std::uint64_t seed, std::uint64_t stream,
                    Index first, Index count) {
  HWY_DYNAMIC_DISPATCH(fill_blocks)(samples, seed, stream, first, count);
}

}  // namespace spool::cpu
#endif
