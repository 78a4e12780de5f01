// What a task's parent can tell from the runs on its node.
#pragma once

#include <string>

namespace guard {

// The latest run of ranks has reported an error, in a mode that lets it stop the job.
bool has_proven_fault(const std::string& folder);

// A rank of the latest run has been blocked for a second or more, and still is.
bool has_blocked_rank(const std::string& folder);

void bear_witness_for_latest(const std::string& folder);

}  // namespace guard
