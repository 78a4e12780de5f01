// Which ranks could end a wait.
#pragma once

#include "checks/roster.h"

namespace guard {

// How long a wait must stand unchanged before it counts as proof. Snapshots of different ranks are not
// taken at one instant, and this is what makes them one consistent picture.
constexpr Nanos kSettleTime = 2 * kSecond;

inline bool has_settled(const Process& process, Nanos since, Nanos now) {
  return now - since >= kSettleTime + process.clock_error;
}

struct Need {
  std::vector<const Process*> processes;  // that have yet to do their part
  std::vector<int> unobserved;            // global ranks with no journal; -1 where even that is unknown
  bool any_may_suffice = false;           // it is not certain that every one of them is needed

  bool is_unproven = false;  // the wait may end without any of them
  bool is_closed = false;    // it also needs the waiting process to go on
  bool is_cycle = false;  // calls that have all been made stand in each other's way, whatever any thread does

  bool is_met() const { return processes.empty() && unobserved.empty(); }
  bool has(const Process* process) const { return std::ranges::count(processes, process) != 0; }
  std::vector<int> ranks() const;
};

// Whether a member whose counterpart of `call` is not on record may have made it all the same.
bool has_made_counterpart(const GroupView& view, int own_rank, const Call& call, int rank);

Need need_of(const Roster& roster, const Process& process, const Call& call);

// A new group's members are not known until they arrive, so any rank that is not in it may be one.
// `view` is null for a wait on init_process_group's store.
Need need_of_joining(const Roster& roster, const Process& process, const GroupView* view);

}  // namespace guard
