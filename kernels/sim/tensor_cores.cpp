// mma.sync and wgmma.

#include <algorithm>
#include <cstring>

#include "sim/multiprocessor.h"
#include "sim/wgmma.h"
#include "spool/sim/fragments.h"

namespace spool::sim {
namespace {

using gpu::MmaInput;
using gpu::warp_size;

template <MmaInput input>
constexpr int per_word = input == MmaInput::Tf32 ? 1 : 2;

template <MmaInput input>
float get_element(const std::uint32_t* words, int index) {
  if constexpr (input == MmaInput::Tf32) {
    return kernels::bits_as<float>(words[index] & 0xffffe000U);
  } else {
    return gpu::widen_low<input>(words[index / 2] >> (index % 2 * 16));
  }
}

// Tensor cores truncate their sums. So does this, which exposes a long sum kept inside them.
float truncate(double sum) {
  constexpr std::uint64_t dropped_bits = (std::uint64_t{1} << 29) - 1;
  return static_cast<float>(
      kernels::bits_as<double>(kernels::bits_as<std::uint64_t>(sum) & ~dropped_bits));
}

/// One warp's product. `get_lane(i)` is lane i's operands, and `read_b(tile, b)` fills b[k][n].
template <MmaInput input, class GetLane, class ReadB>
void multiply(GetLane get_lane, ReadB read_b) {
  constexpr int depth = 8 * per_word<input>;
  double a[16][depth];
  for (int lane = 0; lane < warp_size; ++lane) {
#pragma GCC unroll 8
    for (int value = 0; value < depth / 2; ++value) {
      const Cell cell = a_cell(per_word<input>, lane, value);
      a[cell.row][cell.column] = get_element<input>(get_lane(lane).a, value);
    }
  }
  const bool accumulate = get_lane(0).accumulate;
  for (int tile = 0; tile < get_lane(0).count; ++tile) {
    double b[depth][8];
    read_b(tile, b);
    double sums[16][8];
    for (int row = 0; row < 16; ++row) {
      double line[8] = {};
      for (int k = 0; k < depth; ++k) {
#pragma GCC unroll 8
        for (int column = 0; column < 8; ++column) line[column] += a[row][k] * b[k][column];
      }
      std::memcpy(sums[row], line, sizeof(line));
    }
    for (int lane = 0; lane < warp_size; ++lane) {
      float* c = get_lane(lane).c + 4 * tile;
#pragma GCC unroll 4
      for (int value = 0; value < 4; ++value) {
        const Cell cell = c_cell(lane, value);
        c[value] = truncate((accumulate ? c[value] : 0) + sums[cell.row][cell.column]);
      }
    }
  }
}

template <MmaInput input>
void run_warp_mma(void* const* lanes) {
  const auto get_lane = [&](int lane) -> MmaOperands& {
    return *static_cast<MmaOperands*>(lanes[lane]);
  };
  multiply<input>(get_lane, [&](int tile, auto& b) {
    for (int lane = 0; lane < warp_size; ++lane) {
#pragma GCC unroll 4
      for (int value = 0; value < 2 * per_word<input>; ++value) {
        const Cell cell = b_cell(per_word<input>, lane, value);
        b[cell.row][cell.column] = get_element<input>(get_lane(lane).b + 2 * tile, value);
      }
    }
  });
}

/// Each lane reads its share of `b`, so that races and missing fences are found.
void check_shared_operand(const MmaOperands& operands, Site site) {
  Multiprocessor& multiprocessor = Multiprocessor::running();
  for (int index = lane(); index < 2 * 8 * operands.count; index += warp_size) {
    multiprocessor.read_shared_async(get_chunk_address(operands.descriptor, index / 2, index % 2),
                                     site);
  }
}

template <MmaInput input>
void run_warpgroup_mma(void* const* lanes, std::size_t index) {
  const auto get_lane = [&](int lane) -> MmaOperands& {
    return static_cast<WarpgroupQueue*>(lanes[lane])->operations[index];
  };
  const std::byte* shared = Multiprocessor::running().get_shared_bytes();
  multiply<input>(get_lane, [&](int tile, auto& b) {
    for (int n = 0; n < 8; ++n) {
      std::uint32_t words[8];
      for (const int chunk : {0, 1}) {
        std::memcpy(words + 4 * chunk,
                    shared + get_chunk_address(get_lane(0).descriptor, 8 * tile + n, chunk), 16);
      }
      for (int k = 0; k < 8 * per_word<input>; ++k) b[k][n] = get_element<input>(words, k);
    }
  });
}

template <class Visit>
auto dispatch_input(MmaInput input, Visit visit) {
  using enum MmaInput;
  if (input == Tf32) return visit(std::integral_constant<MmaInput, Tf32>());
  if (input == BFloat16) return visit(std::integral_constant<MmaInput, BFloat16>());
  return visit(std::integral_constant<MmaInput, Float16>());
}

void count_instructions(int count) {
  KernelCounts* counts = Multiprocessor::running().counts();
  if (counts != nullptr && lane() == 0) counts->mma_instructions += count;
}

}  // namespace

void mma(MmaInput input, int count, float* c, const std::uint32_t* a, const std::uint32_t* b,
         Site site) {
  count_instructions(count);
  MmaOperands operands{.input = input, .count = count, .c = c, .a = a, .b = b};
  with_warp(dispatch_input(input, [](auto type) { return &run_warp_mma<decltype(type)::value>; }),
            &operands, site);
}

void fence_shared_stores() { Multiprocessor::running().fence_shared_stores(); }
void begin_warpgroup_mma() { Multiprocessor::running().get_warpgroup_queue().is_open = true; }
void commit_warpgroup_mma() { Multiprocessor::running().get_warpgroup_queue().is_open = false; }

void start_warpgroup_mma(MmaInput input, int count, float* c, const std::uint32_t* a,
                         std::uint64_t b, bool accumulate, Site site) {
  Multiprocessor& multiprocessor = Multiprocessor::running();
  WarpgroupQueue& queue = multiprocessor.get_warpgroup_queue();
  if (!queue.is_open || !is_supported_descriptor(b)) {
    return multiprocessor.fail("wgmma has no fence before it, or a descriptor of another layout",
                               "call begin_warpgroup_mma() and make_matrix_descriptor()", site);
  }
  count_instructions(count);
  check_shared_operand(queue.operations.emplace_back(MmaOperands{.input = input,
                                                                 .count = count,
                                                                 .c = c,
                                                                 .a = a,
                                                                 .descriptor = b,
                                                                 .accumulate = accumulate}),
                       site);
}

// The products happen at the last moment, so an operand that was touched early gives a wrong sum.
void wait_for_warpgroup_mma(Site site) {
  WarpgroupQueue& queue = Multiprocessor::running().get_warpgroup_queue();
  if (queue.is_open) return;  // Only committed operations are waited for.
  for (const MmaOperands& operands : queue.operations) check_shared_operand(operands, site);
  with_warp(
      [](void* const* lanes) {
        const auto& operations = static_cast<WarpgroupQueue*>(lanes[0])->operations;
        for (std::size_t index = 0; index < operations.size(); ++index) {
          dispatch_input(operations[index].input, [&](auto type) {
            run_warpgroup_mma<decltype(type)::value>(lanes, index);
          });
        }
      },
      &queue, site);
  queue.operations.clear();
}

}  // namespace spool::sim
