// What the scheduler and the launcher said of this process. Stored on disk as it is.
#pragma once

#include "journal/events.h"

namespace guard {

enum class LauncherKind : uint8_t {
  kNone,
  kVariables,  // something that is not known set RANK and WORLD_SIZE
  kTorchrun,   // also `accelerate launch` with several processes
  kDeepSpeed,
  kMpi,
  kSrun,
};

// A number that nobody gave is -1.
struct Placement {
  uint64_t serial;
  int32_t rank;  // these four are from the innermost launcher
  int32_t world_size;
  int32_t local_rank;
  int32_t local_size;
  int32_t task;  // of srun or mpirun, which may have started a launcher
  int32_t tasks;
  LauncherKind launcher;
  LauncherKind task_launcher;
  uint16_t store_port;  // of the store that the launcher itself keeps, or zero
  uint32_t unused;
};

// From the environment.
Placement read_placement();

const char* launcher_name(LauncherKind launcher);
// The variable by which it tells a process how many there are.
const char* size_variable(LauncherKind launcher);
const char* rank_variable(LauncherKind launcher);

}  // namespace guard
