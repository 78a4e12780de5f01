#include "checks/needs.h"

#include <algorithm>

#include "journal/call_index.h"

namespace guard {
namespace {

bool is_pending_transfer(const Call& call) {
  return is_transfer(call.op) && call.state == CallState::kPending;
}

// Errs towards yes, because a no can become part of a deadlock's proof.
bool may_have_posted(const Roster& roster, const GroupView& view, int own_rank, const Call& call, int rank) {
  if (roster.counterpart(view, own_rank, call, rank) != nullptr) return true;
  const Process& peer = *view.process(rank);
  const auto is_later = [&](const Call& other) {
    return is_transfer(other.op) && other.op != call.op && other.number > call.number &&
           channel_of(other, rank) == channel_of(call, own_rank);
  };
  if (!peer.has_all_calls && std::ranges::any_of(peer.calls, is_later)) return true;
  const uint64_t visible = std::ranges::count_if(peer.calls, is_pending_transfer);
  return peer.counters.open_transfers > visible || std::ranges::any_of(peer.calls, [&](const Call& other) {
           return is_pending_transfer(other) && other.group == call.group && other.op != call.op &&
                  other.tag == call.tag && (other.peer == own_rank || other.peer == kNoPeer) &&
                  (other.number == kUnnumbered || call.number == kUnnumbered);
         });
}

// A rank that died or was suspended inside the call has entered it and still owes its part.
bool owes_part(const Roster& roster, const GroupView& view, int own_rank, const Call& call, int rank) {
  const Member& member = view.members[rank];
  if (call.backend == Backend::kNccl) {
    const Call* other = roster.counterpart(view, own_rank, call, rank);
    if (other == nullptr) return !has_made_counterpart(view, own_rank, call, rank);
    return !roster.is_running(*member.process) && other->state != CallState::kFinished;
  }
  if (!roster.is_running(*member.process)) {
    const Call* other = roster.counterpart(view, own_rank, call, rank);
    if (other != nullptr) return other->state == CallState::kPending;
  }
  return is_transfer(call.op) ? !may_have_posted(roster, view, own_rank, call, rank)
                              : member.group->issued <= call.number;
}

// The latest process to play each rank. An earlier one that never joined may have been a set-up script.
std::map<int, const Process*> current_ranks(const Job& job) {
  std::map<int, const Process*> ranks;
  for (const Process& process : job.processes) {
    if (process.identity.role != Role::kRank) continue;
    const Process*& holder = ranks[process.rank()];
    if (holder == nullptr || holder->identity.joined == 0) holder = &process;
  }
  return ranks;
}

// When a world is made again, ranks are renumbered, and the dead are replaced or left out.
Need need_of_rejoining(const Job& job, const GroupView& world) {
  Need need;
  const size_t vacant = std::ranges::count(world.members, nullptr, &Member::process);
  for (const Process& other : job.processes) {
    if (vacant != 0 && other.identity.role == Role::kRank && other.liveness != Liveness::kGone &&
        std::ranges::count(world.members, &other, &Member::process) == 0) {
      need.processes.push_back(&other);
    }
  }
  need.unobserved.assign(vacant - std::min(vacant, need.processes.size()), -1);
  // Ranks that have not been heard may be the ones that fill it.
  if (vacant != 0 && !job.unheard.empty()) need.unobserved.push_back(-1);
  need.any_may_suffice = need.processes.size() + need.unobserved.size() > vacant;
  return need;
}

// Null unless the process has destroyed an earlier one.
const GroupView* remade_world(const Roster& roster, const Process& process, const GroupView* view) {
  const Group* latest = nullptr;
  // One world may have a default group for each backend.
  std::map<Backend, int> worlds;
  for (const Group& group : process.groups) {
    if (group.is_default == 0 || group.is_bare != 0) continue;
    ++worlds[group.backend];
    const bool is_awaited = latest != nullptr && view != nullptr && latest->key == view->record->key;
    if (latest == nullptr || (group.created > latest->created && !is_awaited)) latest = &group;
  }
  return latest != nullptr && worlds[latest->backend] > 1 ? roster.group(process, latest->key) : nullptr;
}

}  // namespace

Need need_of_joining(const Roster& roster, const Process& process, const GroupView* view) {
  Need need;
  const size_t vacant = view == nullptr ? 1 : std::ranges::count(view->members, nullptr, &Member::process);
  if (process.identity.role != Role::kRank || vacant == 0 || (view != nullptr && view->record->is_apart != 0))
    return {.unobserved = std::vector(vacant, -1)};
  const GroupView* world = remade_world(roster, process, view);
  if (world != nullptr && world == view) return need_of_rejoining(roster.job(), *world);
  auto ranks = current_ranks(roster.job());
  for (int rank = 0; rank < process.identity.world_size; ++rank) {
    const Process* other = world != nullptr ? world->process(rank) : ranks[rank];
    if (other == nullptr) {
      need.unobserved.push_back(rank);
    } else if (view == nullptr ? other->identity.joined == 0
                               : std::ranges::count(view->members, other, &Member::process) == 0) {
      need.processes.push_back(other);
    }
  }
  need.any_may_suffice = view != nullptr && need.processes.size() + need.unobserved.size() > vacant;
  return need;
}

std::vector<int> Need::ranks() const {
  std::vector<int> all;
  std::ranges::copy_if(unobserved, std::back_inserter(all), [](int rank) { return rank >= 0; });
  for (const Process* process : processes) all.push_back(process->rank());
  std::ranges::sort(all);
  return all;
}

bool has_made_counterpart(const GroupView& view, int own_rank, const Call& call, int rank) {
  const Member& member = view.members[rank];
  if (!is_transfer(call.op) && call.series == 0) return member.group->issued > call.number;
  // Old records are overwritten, so only an earlier one on the same channel shows how far the member has
  // come.
  const bool is_pruned = !member.process->has_all_calls;
  bool is_unknown = is_transfer(call.op) && member.process->counters.calls >= Journal::kCalls;
  for (const Call& other : member.process->calls) {
    const bool pairs = is_transfer(call.op)
                           ? is_transfer(other.op) && other.op != call.op && other.peer == own_rank
                           : other.op == call.op || (is_pruned && !is_transfer(other.op));
    if (!pairs || other.group != call.group || other.series != call.series) continue;
    if (other.state == CallState::kCaptured) {
      if (is_pruned) return true;
      continue;
    }
    if (other.number == kUnnumbered || other.number > call.number) return true;
    if (other.state != CallState::kPending || member.process->counters.calls - other.serial < Journal::kCalls)
      is_unknown = false;
  }
  return is_unknown;
}

Need need_of(const Roster& roster, const Process& process, const Call& call) {
  const GroupView* view = roster.group(process, call.group);
  if (view == nullptr || (call.number == kUnnumbered && !is_transfer(call.op))) return {};
  const int own_rank = process.group(call.group)->rank;
  // Data from or to a root travels along a tree, so a rank depends on only some of the others.
  Need need{.any_may_suffice =
                is_transfer(call.op) ? call.peer == kNoPeer : call.peer != kNoPeer && !is_set_up(call.op)};
  const bool has_one_peer = (is_transfer(call.op) || is_set_up(call.op)) && call.peer != kNoPeer;
  bool awaits_newcomer = false;
  for (int rank = 0; rank < view->size(); ++rank) {
    if (rank == own_rank || (has_one_peer && rank != call.peer)) continue;
    if (view->process(rank) == nullptr) {
      awaits_newcomer = is_set_up(call.op);
      need.unobserved.push_back(view->record->is_default != 0 ? rank : -1);
    } else if (owes_part(roster, *view, own_rank, call, rank)) {
      need.processes.push_back(view->process(rank));
    } else if (is_transfer(call.op)) {
      return {};
    }
  }
  // Making an NCCL group waits for nobody, so a member may not have got that far.
  if (!awaits_newcomer || !need.processes.empty()) return need;
  Need joining = need_of_joining(roster, process, view);
  joining.any_may_suffice = joining.any_may_suffice || has_one_peer;
  return joining;
}

}  // namespace guard
