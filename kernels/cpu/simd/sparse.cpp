#include "cpu/simd/sparse.h"

#include <bit>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/sparse.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/finish.h"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {

std::uint64_t all_of(Index terms) { return ~std::uint64_t{0} >> (64 - terms); }

void find_nonzeros(std::uint64_t* bits, const float* a, Index a_stride, Index rows, Index terms) {
  for (Index row = 0; row < rows; ++row, a += a_stride) {
    std::uint64_t zeros = 0;
    for (Index next = 0; next < terms && terms >= lanes; next += lanes) {
      const Index at = std::min(next, terms - lanes);
      std::uint8_t bytes[8];
      hn::StoreMaskBits(d, hn::LoadU(d, a + at) == hn::Zero(d), bytes);
      zeros |= std::uint64_t{bytes[0] + (lanes > 8 ? 256U * bytes[1] : 0)} << at;
    }
    bits[row] = all_of(terms) & ~zeros;
  }
}

/// The panel's last vector ends with it, so it may overlap the one before. Returns whether all of
/// the panel is finite.
template <int vectors>
HWY_INLINE bool pack(const SparseBlock& block) {
  constexpr Index pitch = vectors * lanes;
  const Index last = block.columns - lanes;
  Plane<const float> b = block.b;
  float* to = block.packed_b;
  if (b.column_stride != 1) {
    copy_plane<float>({to, pitch, 1}, b, block.terms, block.columns);
    b = {to, pitch, 1};
  }
  Vector poison = hn::Zero(d);  // Zero times anything that is not finite is NaN.
  const float* from = b.data;
  for (Index left = block.terms; left > 0; --left, from += b.row_stride, to += pitch) {
    SPOOL_UNROLLED for (int j = 0; j < vectors; ++j) {
      const Vector some = hn::LoadU(d, from + (j == vectors - 1 ? last : j * lanes));
      poison = hn::Or(poison, hn::Mul(some, hn::Zero(d)));
      hn::Store(some, d, to + j * lanes);
    }
  }
  return hn::AllTrue(d, poison == hn::Zero(d));
}

HWY_NOINLINE void store_row(const SparseBlock& block, Index row, const float* sums) {
  const Finish<float> finish = block.finish;
  const Index start = block.c_rows[row];
  float* const c = block.c + start;
  const bool accumulate = block.accumulate;
  const auto result = [&](const float* from, Index column) HWY_ATTR {
    Vector sum = hn::Load(d, from);
    if (accumulate) sum += hn::LoadU(d, c + column);
    if (finish.row_bias) sum += hn::Set(d, finish.row_bias[row]);
    return finished(sum, finish, start, column);
  };
  // The last vector comes first, before a store that overlaps it can spoil what it reads.
  const Index last = block.columns - lanes;
  const Vector end = result(sums + round_up(last, lanes), last);
  for (Index at = 0; at < last; at += lanes) hn::StoreU(result(sums + at, at), d, c + at);
  hn::StoreU(end, d, c + last);
}

// One row's sums stay in registers, and the panel in the first-level cache.
template <int vectors>
void multiply_nonzeros(const SparseBlock& block) {
  if constexpr (vectors > SparseLoops::fewest_vectors) {
    if (block.columns <= (vectors - 1) * lanes) return multiply_nonzeros<vectors - 1>(block);
  }
  constexpr Index pitch = vectors * lanes;
  const std::uint64_t forced = pack<vectors>(block) ? 0 : all_of(block.terms);
  const float* const panel = block.packed_b;
  const Index last = block.columns - lanes;
  const bool stores_plain_sums =
      block.c != nullptr && !block.accumulate && block.finish == Finish<float>();
  for (Index row = 0; row < block.rows; ++row) {
    const float* const a = block.a + row * block.a_stride;
    float* const partial = block.sums + row * pitch;
    Vector sums[vectors];
    SPOOL_UNROLLED for (int j = 0; j < vectors; ++j) {
      sums[j] = block.continues ? hn::Load(d, partial + j * lanes) : hn::Zero(d);
    }
    for (std::uint64_t bits = block.nonzeros[row] | forced; bits != 0; bits &= bits - 1) {
      const Index term = std::countr_zero(bits);
      const Vector value = hn::Set(d, a[term]);
      const float* b = panel + term * pitch;
      asm("" : "+r"(b));  // An indexed address would cost each load a second micro-op.
      SPOOL_UNROLLED for (int j = 0; j < vectors; ++j) {
        sums[j] = hn::MulAdd(value, hn::Load(d, b + j * lanes), sums[j]);
      }
    }
    if (stores_plain_sums) {
      float* const c = block.c + block.c_rows[row];
      SPOOL_UNROLLED for (int j = 0; j < vectors; ++j) {
        hn::StoreU(sums[j], d, c + (j == vectors - 1 ? last : j * lanes));
      }
      continue;
    }
    SPOOL_UNROLLED for (int j = 0; j < vectors; ++j) hn::Store(sums[j], d, partial + j * lanes);
    if (block.c != nullptr) store_row(block, row, partial);
  }
}

SparseLoops all_sparse_loops() {
  return {find_nonzeros, multiply_nonzeros<SparseLoops::most_vectors>};
}

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::cpu {

HWY_EXPORT(all_sparse_loops);

const SparseLoops& sparse_loops() {
  static const SparseLoops best = HWY_DYNAMIC_DISPATCH(all_sparse_loops)();
  return best;
}

}  // namespace spool::cpu
#endif
