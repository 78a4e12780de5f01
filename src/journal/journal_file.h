// A journal's file: its name, its making, and the lock that shows whether its writer lives.
#pragma once

#include <string>

#include "journal/snapshot.h"
#include "journal/system.h"

namespace guard {

std::string journal_path(const std::string& run, const Identity& identity);

// Also for a process in another container on this machine.
Liveness liveness_of(const Journal& journal, const std::string& run);

// The same for a journal that was mapped while its process ran. A deleted file is no proof of death.
Liveness liveness_of_peer(const Journal& journal, const std::string& run);

// Writes `journal` to a new file and maps that file in its place, so that it outlives the process.
void move_to_file(Journal& journal, const std::string& path);

}  // namespace guard
