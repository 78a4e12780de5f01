// Where every rank of a job is, with alike ranks folded together.
#pragma once

#include "checks/roster.h"

namespace guard {

// One process for each rank that is known, by rank.
struct KnownRanks {
  std::vector<const Process*> observed;
  std::vector<const Process*> unheard;  // from Job::unheard, and not also observed
  std::vector<int> missing;             // in the world, and in neither list
};

KnownRanks known_ranks(const Job& job);

// In the order of a report: what others may be waiting for comes before those that wait.
enum class Standing { kEnded, kUnreachable, kStopped, kRunning, kUnheard, kWaiting };

struct Whereabouts {
  Standing standing;
  std::vector<int> ranks;
  std::string headline;  // "ranks 0-6 (node032) are waiting"
  std::vector<std::string> details;
};

std::string call_numbers_text(uint64_t lowest, uint64_t highest);  // "#12", "#12 to #14"

// Only the `most` that tell most: the largest and the smallest. The other ranks are added to `elsewhere`.
std::vector<Whereabouts> find_whereabouts(const Roster& roster, const KnownRanks& known, size_t most,
                                          std::vector<int>& elsewhere);

}  // namespace guard
