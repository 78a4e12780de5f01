// Ties a run to the runs of the jobs that its processes start, by empty files in its directory.
#pragma once

#include <string>
#include <vector>

namespace guard {

// The programs that a notebook starts are jobs of their own, and not its helpers.
void mark_as_notebook(const std::string& run);
bool is_notebook(const std::string& run);

// Both are under one GUARD_DIR.
void note_child_run(const std::string& parent, const std::string& child);

// Oldest first, and only those that still exist.
std::vector<std::string> run_and_offspring(const std::string& run);

}  // namespace guard
