// What each rank waits for, and which ranks could end the wait.
#pragma once

#include "checks/roster.h"

namespace guard {

// How long a wait must stand unchanged before it counts as proof. Snapshots of different ranks are not
// taken at one instant, and this is what makes them one consistent picture.
constexpr Nanos kSettleTime = 2 * kSecond;

struct Need {
  std::vector<const Process*> processes;  // that have yet to do their part
  std::vector<int> unobserved;            // global ranks with no journal; -1 where even that is unknown
  bool any_may_suffice = false;           // it is not certain that every one of them is needed

  bool is_unproven = false;  // the wait may end without any of them
  bool is_closed = false;    // it also needs the waiting process to go on
  bool is_cycle = false;  // calls that have all been made stand in each other's way, whatever any thread does

  bool is_met() const { return processes.empty() && unobserved.empty(); }
  std::vector<int> ranks() const;
};

// Whether a member whose counterpart of `call` is not on record may have made it all the same.
bool has_made_counterpart(const GroupView& view, int own_rank, const Call& call, int rank);

Need need_of(const Roster& roster, const Process& process, const Call& call);

struct Wait {
  const Process* process;
  ThreadSlot slot;  // its tid is zero if the call is pending and no thread was seen to wait for it
  const Call* call = nullptr;
  const GroupView* view = nullptr;
  Need need;

  // Time spent suspended does not count: everyone else may have been suspended too.
  Nanos since() const;
  uint64_t group_key() const { return view != nullptr ? view->record->key : kStoreGroup; }
  // It depends on no NCCL call that is still open.
  bool is_for_own_gpu() const;
  Stack stack() const;
  std::string text() const;  // "barrier #3 on the default group (gloo, 2 ranks)"
  std::string awaited_text() const;
};

std::vector<Wait> find_waits(const Roster& roster);

// A row for each set of ranks that wait for the same thing, then the places where they wait.
Lines wait_lines(const std::vector<const Wait*>& waits);
Value waits_value(const std::vector<const Wait*>& waits, Nanos now);
std::vector<int> waiting_ranks(const std::vector<const Wait*>& waits);

}  // namespace guard
