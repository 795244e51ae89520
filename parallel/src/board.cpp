#include "board.h"

#include <algorithm>
#include <cstring>

#include "host_sum.h"

namespace spool::parallel {

bool Board::sum(const Seat& seat, const Summand& summand,
                const std::function<void()>& while_waiting) const {
  const DType dtype = summand.values.dtype();
  const std::size_t total = summand.values.numel() * size_of(dtype);
  Place& own = *places_[seat.rank];
  std::vector<const void*> terms;
  constexpr std::size_t room = sizeof(own.sides[0]);
  for (std::size_t done = 0; done < total; done += room) {
    const std::size_t bytes = std::min(room, total - done);
    const std::uint64_t piece = own.pieces_posted;
    std::memcpy(own.sides[piece % 2], static_cast<const std::byte*>(summand.from) + done, bytes);
    own.pieces_posted = piece + 1;

    const auto has_posted = [piece](const Place* place) { return place->pieces_posted > piece; };
    const auto all_have_posted = [&] {
      while_waiting();
      return std::ranges::all_of(places_, has_posted);
    };
    if (!poll_until(seat, all_have_posted)) return false;
    terms.clear();
    for (const Place* place : places_) terms.push_back(place->sides[piece % 2]);
    add_up(dtype, static_cast<std::int64_t>(bytes / size_of(dtype)), terms,
           static_cast<std::byte*>(summand.to) + done);
  }
  return true;
}

}  // namespace spool::parallel
