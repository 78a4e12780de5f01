// Ranks that wait for each other, where nothing left running could end any of the waits.
#pragma once

#include "checks/waits.h"

namespace guard {

// How long a wait must stand unchanged before it counts as proof. Snapshots of different ranks are not
// taken at one instant, and this is what makes them one consistent picture.
constexpr Nanos kSettleTime = 2 * kSecond;

std::optional<Finding> check_deadlock(const Roster& roster, const std::vector<Wait>& waits);

}  // namespace guard
