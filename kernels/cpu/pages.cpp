#include "cpu/pages.h"

#include <sys/mman.h>

#include <cstdlib>

#include "spool/backend.h"

namespace spool::cpu {

void* allocate_pages(std::size_t bytes) {
  constexpr std::size_t huge_page = std::size_t{2} << 20;
  const bool large = bytes >= huge_page;
  void* block = nullptr;
  if (posix_memalign(&block, large ? huge_page : block_alignment, bytes) != 0) return nullptr;
  // Only for the pages that it fills. If the system refuses, it keeps small ones.
  if (large) madvise(block, bytes / huge_page * huge_page, MADV_HUGEPAGE);
  return block;
}

}  // namespace spool::cpu
