// The instructions in which a warp's lanes exchange values.

#include <cstring>

#include "sim/multiprocessor.h"
#include "spool/gpu/ptx.h"
#include "spool/sim/fragments.h"

namespace spool::sim {
namespace {

using gpu::warp_size;

template <class Share>
Share& share_of(void* const* lanes, int lane) {
  return *static_cast<Share*>(lanes[lane]);
}

struct Shuffle {
  std::uint64_t given;
  std::uint64_t received;
  int source;
};

struct MatrixLoad {
  std::uint32_t* words;
  const std::uint32_t* row;
};

}  // namespace

void shuffle(void* value, std::size_t bytes, unsigned mask, int source, Site site) {
  if (mask != ~0U) {
    Multiprocessor::running().fail("the simulator shuffles whole warps only",
                                   "let all lanes take part, with the mask 0xffffffff", site);
  }
  Shuffle mine{0, 0, source};
  std::memcpy(&mine.given, value, bytes);
  with_warp(
      [](void* const* lanes) {
        for (int lane = 0; lane < warp_size; ++lane) {
          auto& share = share_of<Shuffle>(lanes, lane);
          share.received = share_of<Shuffle>(lanes, share.source).given;
        }
      },
      &mine, site);
  std::memcpy(value, &mine.received, bytes);
}

void copy_async(const Place& target, const Place& source, int bytes, bool wanted, Site site) {
  Multiprocessor::running().copy_async(target, source, bytes, wanted, site);
}

void wait_for_predecessors() { Multiprocessor::running().wait_for_predecessors(); }

void commit_copies() { Multiprocessor::running().commit_copies(); }

void wait_for_copies(int pending, Site site) {
  Multiprocessor::running().wait_for_copies(pending, site);
}

void load_matrices(std::uint32_t* words, const Place& row, Site site) {
  MatrixLoad mine{words, static_cast<std::uint32_t*>(touch_shared(row, {16, 16, false}, site))};
  with_warp(
      [](void* const* lanes) {
        for (int lane = 0; lane < warp_size; ++lane) {
          for (int word = 0; word < 4; ++word) {
            const Cell cell = matrix_cell(lane, word);
            share_of<MatrixLoad>(lanes, lane).words[word] =
                share_of<MatrixLoad>(lanes, cell.row).row[cell.column];
          }
        }
      },
      &mine, site);
}

}  // namespace spool::sim
