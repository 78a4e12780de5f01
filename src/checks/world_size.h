// The size that the program passed to init_process_group, against the ranks that were started.
#pragma once

#include "checks/claims.h"

namespace guard {

// The claims are to a default group, and agree with each other.
std::optional<Finding> check_world_size(const Claims& claims, Nanos now);

}  // namespace guard
