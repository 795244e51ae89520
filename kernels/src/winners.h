#pragma once

// The back ends' side of spool/tuning.h. A key names a GPU and a launch, on one line with no tab.

#include <functional>
#include <optional>
#include <string>

#include "spool/tuning.h"

namespace spool::kernels {

/// Makes the key only if there are winners to look among.
std::optional<Contender> winner_for(const std::function<std::string()>& key);

/// `evidence` is for people who read the file.
void record_winner(const std::string& key, Contender winner, const std::string& evidence);

void load_tuning_from_environment();

}  // namespace spool::kernels
