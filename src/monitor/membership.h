// Decides whether this process is a rank, a helper or alone, and puts its journal in the right run.
#pragma once

#include <cstdint>
#include <optional>

namespace guard {

void describe_process();

// As the launcher's variables tell it. Returns whether this is one rank of several.
bool join_from_environment();

// The process has begun to make a world of several ranks.
void join_world(std::optional<uint64_t> address, int rank, int world_size);

// Cheap after the first call. A helper's journal stays in memory until it has something to tell.
void record_unless_helper();
void record_now();

// A process that never made a hooked call still leaves a run, unless it was the launcher of one.
void record_at_exit();

// Whether warnings about the GUARD_* variables fall to this process, so that a job gets each once.
bool speaks_for_job();

}  // namespace guard
