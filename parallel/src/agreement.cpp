// Keeping replicas' models equal.

#include <fmt/core.h>

#include <algorithm>
#include <sstream>

#include "call.h"
#include "spool/queue.h"

namespace spool::parallel {
namespace {

std::string describe_model(const Inventory& inventory) {
  std::string text;
  for (std::size_t position = 0; position < inventory.tensors.size(); ++position) {
    const Tensor& tensor = inventory.tensors[position];
    const bool frozen = position < inventory.parameter_count && !tensor.requires_grad();
    text += fmt::format("'{}', {} {}{}\n", inventory.names[position], to_string(tensor.dtype()),
                        to_string(tensor.shape()), frozen ? ", frozen" : "");
  }
  return text;
}

void check_same_model(Member& member, const Inventory& inventory) {
  const Meeting meeting = member.mark("the comparison of models", {}, describe_model(inventory));
  for (std::size_t rank = 1; rank < meeting.size(); ++rank) {
    if (meeting[rank].text == meeting[0].text) continue;
    std::istringstream first(meeting[0].text + "nothing more\n");
    std::istringstream other(meeting[rank].text + "nothing more\n");
    std::string expected;
    std::string found;
    while (std::getline(first, expected) && std::getline(other, found) && expected == found) {
    }
    throw CollectiveError("the ranks have different models.",
                          {{member.seat().names[0], expected},
                           {member.seat().names[rank], found},
                           {"fix", "build and freeze the model in the same way on every rank"}});
  }
}

}  // namespace

void update_copies(Member& member, const Inventory& inventory, bool among_ranks) {
  // Forward writes to buffers, so even the first replica has its own until the call has succeeded.
  const auto update = [&](std::size_t position) {
    const bool at_home = among_ranks || member.replica == 0;
    return member.copies.update(inventory.tensors[position],
                                at_home && position < inventory.parameter_count);
  };
  constexpr std::int64_t something_new = -1;
  Numbers changes;
  for (std::size_t position = 0; position < inventory.tensors.size(); ++position) {
    const Copies::Change change = update(position);
    if (change == Copies::Change::None) continue;
    changes.push_back(change == Copies::Change::Written ? static_cast<std::int64_t>(position)
                                                        : something_new);
  }
  if (!among_ranks) return;

  const bool has_news = std::ranges::count(changes, something_new) > 0;
  const Meeting meeting = member.mark("the start of a call", changes);
  const auto same = [&](const Message& message) { return message.numbers == changes; };
  if (!has_news && std::ranges::all_of(meeting, same)) return;

  check_same_model(member, inventory);
  std::vector<Tensor> received;
  received.reserve(inventory.tensors.size());
  for (std::size_t position = 0; position < inventory.tensors.size(); ++position) {
    received.push_back(
        member.broadcast(fmt::format("the broadcast of '{}'", inventory.names[position]),
                         inventory.tensors[position], 0));
  }
  const NoGrad no_grad;
  for (std::size_t position = 0; member.replica != 0 && position < received.size(); ++position) {
    inventory.tensors[position].copy_(received[position]);
    update(position);
  }
}

}  // namespace spool::parallel
