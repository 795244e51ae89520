#include "cpu/simd/winograd.h"

#include "cpu/simd/winograd_matrices.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/winograd.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/finish.h"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {

// Unrolled, the matrix is constants: zeros cost nothing and ones no multiplication. If
// `collecting`, it is transposed, and the result is finished.
template <const auto& matrix, bool collecting>
HWY_INLINE void transform(TileRows<float> to, TileRows<const float> from, TileCounts counts,
                          Index end, Finish<float> finish) {
  constexpr int inputs = collecting ? matrix.size() : matrix[0].size();
  constexpr int outputs = collecting ? matrix[0].size() : matrix.size();
  const Vector zero = hn::Zero(d);
  for (Index block = 0; block < counts.blocks; ++block) {
    for (Index tile = 0; tile < counts.tiles; ++tile) {
      const float* source = from.data + block * from.block + tile * from.tile;
      const Index start = block * to.block + tile * to.tile;
      for (Index next = 0; next < counts.channels; next += lanes) {
        const Index at = std::min(next, counts.channels - lanes);
        Vector in[inputs];
        SPOOL_UNROLLED for (int i = 0; i < inputs; ++i) {
          in[i] = hn::LoadU(d, source + i * from.point + at);
        }
        SPOOL_UNROLLED for (int o = 0; o < outputs; ++o) {
          Vector sum = zero;
          bool first = true;
          SPOOL_UNROLLED for (int i = 0; i < inputs; ++i) {
            const float factor = collecting ? matrix[i][o] : matrix[o][i];
            if (factor == 0) continue;
            const Vector term = factor == 1 ? in[i] : hn::Mul(hn::Set(d, factor), in[i]);
            sum = first ? term : factor == -1 ? hn::Sub(sum, in[i]) : hn::Add(sum, term);
            first = false;
          }
          const Index row = start + o * to.point;
          if constexpr (collecting) {
            if (row >= end) break;
            sum = finished(sum, finish, row, at);
          }
          hn::StoreU(sum, d, to.data + row + at);
        }
      }
    }
  }
}

template <const auto& matrix>
void spread(const TileRows<float>& to, const TileRows<const float>& from,
            const TileCounts& counts) {
  transform<matrix, false>(to, from, counts, 0, {});
}

template <int taps>
void collect_weight(const TileRows<float>& to, const TileRows<const float>& from,
                    const TileCounts& counts) {
  transform<winograd::Matrices<taps>::weight, true>(to, from, counts, INT64_MAX, {});
}

template <int taps>
void collect_output(const TileRows<float>& to, const TileRows<const float>& from,
                    const TileCounts& counts, Index end, const Finish<float>& finish) {
  transform<winograd::Matrices<taps>::output, true>(to, from, counts, end, finish);
}

template <int taps>
WinogradTransforms transforms_for() {
  using Matrices = winograd::Matrices<taps>;
  return {spread<Matrices::weight>, spread<Matrices::output>, spread<Matrices::input>,
          collect_weight<taps>, collect_output<taps>};
}

std::array<WinogradTransforms, 3> all_transforms() {
  return {transforms_for<3>(), transforms_for<4>(), transforms_for<5>()};
}

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::cpu {

HWY_EXPORT(all_transforms);

const WinogradTransforms& winograd_transforms(Index taps) {
  static const auto best = HWY_DYNAMIC_DISPATCH(all_transforms)();
  return best[taps - 3];
}

}  // namespace spool::cpu
#endif
