#pragma once

// All of Spool that knows MPI. In a build without it, start() throws.

#include <optional>

#include "communicator.h"

namespace spool::parallel::mpi {

struct Place {
  int rank = 0;
  int size = 1;
  int rank_on_host = 0;
};

/// Whether the program has started MPI itself.
bool running();
Place start();
void finish() noexcept;

std::unique_ptr<Communicator> connect(Device device, Seconds timeout);

/// On rank 0: tells the others of an event, and waits for nobody.
void announce(const std::string& event, const std::string& text);

/// On another rank: the text with which rank 0 announces the event. There is none if rank 0 comes
/// to its next meeting or to its end first, or if the ranks have lost touch.
std::optional<std::string> await(const std::string& event, Seconds timeout);

}  // namespace spool::parallel::mpi
