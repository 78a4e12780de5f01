// Decides which run a process belongs to, makes its files, and clears out old runs.
#pragma once

#include <optional>
#include <string>

#include "journal/snapshot.h"

namespace guard {

// Makes a directory if need be and returns its absolute path. Throws if it cannot safely hold evidence.
std::string prepare_directory(const std::string& directory);

// The same for the directory that holds this node's runs. If GUARD_DIR is on a network file system, that is
// the default one.
std::string prepare_root(const std::string& directory);
bool is_network_file_system(const std::string& path);

// Makes room for a new run.
void remove_old_runs(const std::string& root);

// If it has no journal, finding or child.
void remove_run_if_bare(const std::string& run);

// Keeps other processes from choosing or removing runs. A forked child does not inherit it.
class RootLock {
 public:
  explicit RootLock(const std::string& root);
  ~RootLock();
  RootLock(const RootLock&) = delete;
  RootLock& operator=(const RootLock&) = delete;

 private:
  int descriptor_;
};

struct Ancestor {
  std::string run;
  Identity identity;
};

// The nearest process above this one that has a journal.
std::optional<Ancestor> find_guarded_ancestor(const std::string& root);

// The run that other ranks of the same job and attempt have already begun.
std::optional<std::string> find_job_run(const std::string& root, const Journal& self);

std::string make_run(const std::string& root);

// Workers come and go with every epoch, and each that meets a fault leaves a journal. Only the latest stay.
void remove_old_helpers(const std::string& run, size_t kept = 16);

std::string journal_path(const std::string& run, const Identity& identity);

// Also for a process in another container on this machine.
Liveness liveness_of(const Journal& journal, const std::string& run);

// The same for a journal that was mapped while its process ran. A deleted file is no proof of death.
Liveness liveness_of_peer(const Journal& journal, const std::string& run);

// Makes a run's directory again if it has been deleted, so that the ranks can agree on who prints a finding.
void restore_run(const std::string& run);

// Writes `journal` to a new file and maps that file in its place, so that it outlives the process.
void move_to_file(Journal& journal, const std::string& path);

}  // namespace guard
