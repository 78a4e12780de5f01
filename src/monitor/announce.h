// Runs the checks on the live job, and prints each finding once across all of its processes.
#pragma once

#include "checks/finding.h"
#include "journal/snapshot.h"

namespace guard {

Job observe_job();

// Returns whether this process was the one to print it.
bool announce(Finding& finding);

// Stops the groups that the finding proves broken, if the mode allows.
void enforce(const Finding& finding);

// For a process that is failing: prints what has been found and not yet said.
void announce_pending_findings();

}  // namespace guard
