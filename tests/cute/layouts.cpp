// Compares the simulator's fragment layouts with those of NVIDIA's CuTe, which evaluate on the
// host. scripts/check-gpu-code builds and runs it.

#define DOCTEST_CONFIG_IMPLEMENT_WITH_MAIN
#include <doctest/doctest.h>

#include <cute/tensor.hpp>

#include "cuda/gemm/swizzle.h"
#include "spool/sim/fragments.h"

using namespace spool::sim;

// CuTe numbers A by (m, k), B by (n, k) and C by (m, n), each with the first index fastest.
TEST_CASE_TEMPLATE("mma fragments are CuTe's", Atom, cute::SM80_16x8x8_F32TF32TF32F32_TN,
                   cute::SM80_16x8x16_F32BF16BF16F32_TN, cute::SM80_16x8x16_F32F16F16F32_TN) {
  using Traits = cute::MMA_Traits<Atom>;
  const int per_word = cute::size<2>(typename Traits::Shape_MNK{}) / 8;
  for (int lane = 0; lane < 32; ++lane) {
    for (int value = 0; value < 4 * per_word; ++value) {
      const Cell cell = a_cell(per_word, lane, value);
      CHECK(cell.row + 16 * cell.column == typename Traits::ALayout{}(lane, value));
    }
    for (int value = 0; value < 2 * per_word; ++value) {
      const Cell cell = b_cell(per_word, lane, value);
      CHECK(cell.column + 8 * cell.row == typename Traits::BLayout{}(lane, value));
    }
    for (int value = 0; value < 4; ++value) {
      const Cell cell = c_cell(lane, value);
      CHECK(cell.row + 16 * cell.column == typename Traits::CLayout{}(lane, value));
    }
  }
}

// Both of CuTe's layouts map a lane and one of its bits to a bit of the four matrices.
TEST_CASE("ldmatrix deals words as CuTe says") {
  using Traits = cute::Copy_Traits<cute::SM75_U32x4_LDSM_N>;
  for (int lane = 0; lane < 32; ++lane) {
    for (int word = 0; word < 4; ++word) {
      const Cell cell = matrix_cell(lane, word);
      CHECK(Traits::SrcLayout{}(cell.row, 32 * cell.column) ==
            Traits::DstLayout{}(lane, 32 * word));
    }
  }
}

// Warp w of a warpgroup has rows 16w to 16w + 15, laid out as for mma.sync.
TEST_CASE_TEMPLATE("wgmma fragments are CuTe's", Atom, cute::SM90_64x128x8_F32TF32TF32_RS_TN<>,
                   cute::SM90_64x32x8_F32TF32TF32_RS_TN<>,
                   cute::SM90_64x64x16_F32BF16BF16_RS<cute::GMMA::Major::K, cute::GMMA::Major::K>,
                   cute::SM90_64x128x16_F32F16F16_RS<cute::GMMA::Major::K, cute::GMMA::Major::K>) {
  using Traits = cute::MMA_Traits<Atom>;
  const int column_count = cute::size<1>(typename Traits::Shape_MNK{});
  const int per_word = cute::size<2>(typename Traits::Shape_MNK{}) / 8;
  for (int thread = 0; thread < 128; ++thread) {
    const int first_row = thread / 32 * 16;
    for (int value = 0; value < 4 * per_word; ++value) {
      const Cell cell = a_cell(per_word, thread % 32, value);
      CHECK(first_row + cell.row + 64 * cell.column == typename Traits::ALayout{}(thread, value));
    }
    for (int value = 0; value < column_count / 2; ++value) {
      const Cell cell = c_cell(thread % 32, value % 4);
      CHECK(first_row + cell.row + 64 * (value / 4 * 8 + cell.column) ==
            typename Traits::CLayout{}(thread, value));
    }
  }
}

TEST_CASE_TEMPLATE("the swizzled layout and its descriptors are CuTe's", T, cute::tfloat32_t,
                   cute::bfloat16_t) {
  using namespace cute;
  constexpr int row_count = 128;
  constexpr int per_chunk = 16 / sizeof(T);
  alignas(1024) static T storage[row_count * 8 * per_chunk];
  auto matrix = make_tensor(
      make_smem_ptr(storage),
      tile_to_shape(GMMA::Layout_K_SW128_Atom<T>{}, Shape<Int<row_count>, Int<8 * per_chunk>>{}));
  const auto get_byte_offset = [&](const T* element) { return (element - storage) * sizeof(T); };
  constexpr std::uint32_t shared_address = 5 * 1024;

  for (int step = 0; step < 4; ++step) {
    // One wgmma reads two chunks of each row. The host has no shared addresses to fill in.
    auto operand =
        local_tile(matrix, Shape<Int<row_count>, Int<2 * per_chunk>>{}, make_coord(0, step));
    GmmaDescriptor expected = SM90::GMMA::make_gmma_desc<GMMA::Major::K>(operand);
    expected.bitfield.start_address_ = (shared_address + get_byte_offset(&operand(0, 0))) / 16;
    const std::uint64_t descriptor = spool::gpu::make_matrix_descriptor(shared_address) + 2 * step;
    CHECK(descriptor == expected.desc_);
    CHECK(is_supported_descriptor(descriptor));
    for (int row = 0; row < row_count; ++row) {
      for (const int chunk : {0, 1}) {
        const std::size_t offset = get_byte_offset(&operand(row, chunk * per_chunk));
        CHECK(spool::gpu::get_swizzled_offset(row, 2 * step + chunk) == offset);
        CHECK(get_chunk_address(descriptor, row, chunk) == shared_address + offset);
      }
    }
  }
}
