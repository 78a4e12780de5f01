// Runs the checks on the live job, and prints each finding once across all of its processes.
#pragma once

#include <functional>

#include "checks/finding.h"
#include "journal/snapshot.h"

namespace guard {

Job observe_job();

// Returns whether this process was the one to print it.
bool announce(Finding& finding);

// Stops the groups that the finding proves broken, if the mode allows.
void enforce(const Finding& finding);

// Runs the checks, again if need be, until it is clear who is to blame or a moment has passed.
std::vector<Finding> settled_findings(const std::function<Job()>& observe);

// For a process that is failing: prints what has been found and not yet said.
void announce_pending_findings();

}  // namespace guard
