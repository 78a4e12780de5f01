// Runs are on each node's own disk, which its user often cannot reach once the job is over.
#pragma once

#include <string>

namespace guard {

// Copies the run's findings and bulletins to a run of the same name in `shared_directory`. It does nothing if
// that is empty, cannot be written, or is where the run already is.
void mirror_run(const std::string& run, const std::string& shared_directory);

}  // namespace guard
