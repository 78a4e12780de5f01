// Which ranks left while others still needed them.
#pragma once

#include "checks/waits.h"

namespace guard {

struct Losses {
  std::vector<const Process*> lost;  // by rank
  std::vector<const Wait*> blocked;
};

Losses find_losses(const Roster& roster, const std::vector<Wait>& waits);

}  // namespace guard
