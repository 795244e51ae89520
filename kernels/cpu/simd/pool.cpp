#include "cpu/simd/pool.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/pool.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::CappedTag<float, 8> floats;
constexpr hn::RebindToSigned<decltype(floats)> integers;
constexpr Index lanes = hn::MaxLanes(floats);

void take_maxima(float* y, std::int32_t* winners, const float* x, PoolWindows windows,
                 Index channels) {
  auto moved = hn::Zero(integers);
  for (Index left = windows.count; left > 0; --left) {
    for (Index next = 0; next < channels; next += lanes) {
      const Index at = std::min(next, channels - lanes);
      auto best = hn::LoadU(floats, x + windows.taps[0].offset + at);
      auto winner = hn::Set(integers, windows.taps[0].position);
      for (const PoolTap& tap : windows.taps.subspan(1)) {
        const auto value = hn::LoadU(floats, x + tap.offset + at);
        const auto stays = hn::Or(hn::Le(value, best), hn::IsNaN(best));
        best = hn::IfThenElse(stays, best, value);
        winner = hn::IfThenElse(hn::RebindMask(integers, stays), winner,
                                hn::Set(integers, tap.position));
      }
      hn::StoreU(best, floats, y + at);
      hn::StoreU(winner + moved, integers, winners + at);
    }
    x += windows.x_step;
    y += windows.y_step;
    winners += windows.winners_step;
    moved += hn::Set(integers, windows.position_step);
  }
}

void return_gradients(float* dx, const float* dy, const std::int32_t* winners, PoolWindows windows,
                      Index channels, bool overwrite) {
  auto moved = hn::Zero(integers);
  for (Index left = windows.count; left > 0; --left) {
    // Tap by tap, so that dx is written in order.
    for (const PoolTap& tap : windows.taps) {
      const auto position = hn::Set(integers, tap.position) + moved;
      float* target = dx + tap.offset;
      const auto share = [&](Index at) {
        const auto won = hn::RebindMask(floats, hn::LoadU(integers, winners + at) == position);
        const auto gradient = hn::IfThenElseZero(won, hn::LoadU(floats, dy + at));
        return overwrite ? gradient : gradient + hn::LoadU(floats, target + at);
      };
      const auto last = share(channels - lanes);  // Before the vectors that it overlaps change.
      for (Index at = 0; at < channels - lanes; at += lanes)
        hn::StoreU(share(at), floats, target + at);
      hn::StoreU(last, floats, target + channels - lanes);
    }
    dx += windows.x_step;
    dy += windows.y_step;
    winners += windows.winners_step;
    moved += hn::Set(integers, windows.position_step);
  }
}

PoolLoops all_pool_loops() { return {lanes, take_maxima, return_gradients}; }

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::cpu {

HWY_EXPORT(all_pool_loops);

const PoolLoops& pool_loops() {
  static const PoolLoops best = HWY_DYNAMIC_DISPATCH(all_pool_loops)();
  return best;
}

}  // namespace spool::cpu
#endif
