#include "checks/waits.h"

#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "checks/places.h"
#include "checks/words.h"
#include "journal/dtype.h"

namespace guard {
namespace {

bool is_pending_transfer(const Call& call) {
  return is_transfer(call.op) && call.state == CallState::kPending;
}

// Errs towards yes, because a no can become part of a deadlock's proof.
bool may_have_posted(const Roster& roster, const GroupView& view, int own_rank, const Call& call, int rank) {
  if (roster.counterpart(view, own_rank, call, rank) != nullptr) return true;
  const Process& peer = *view.process(rank);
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
  if (member.process->liveness != Liveness::kAlive) {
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
  need.any_may_suffice = need.processes.size() > vacant;
  return need;
}

// Null unless the process has destroyed an earlier one.
const GroupView* remade_world(const Roster& roster, const Process& process) {
  const Group* latest = nullptr;
  int worlds = 0;
  for (const Group& group : process.groups) {
    if (group.is_default == 0) continue;
    ++worlds;
    if (latest == nullptr || group.created > latest->created) latest = &group;
  }
  return worlds > 1 ? roster.group(process, latest->key) : nullptr;
}

// A new group's members are not known until they arrive, so any rank that is not in it may be one.
// `view` is null for a wait on init_process_group's store.
Need need_of_joining(const Roster& roster, const Process& process, const GroupView* view) {
  Need need;
  const size_t vacant = view == nullptr ? 1 : std::ranges::count(view->members, nullptr, &Member::process);
  if (process.identity.role != Role::kRank || vacant == 0) return {.unobserved = std::vector(vacant, -1)};
  const GroupView* world = remade_world(roster, process);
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

const Call* oldest_pending_collective(const Process& process) {
  const Call* oldest = nullptr;
  for (const Call& call : process.calls) {
    if (call.state != CallState::kPending || is_transfer(call.op)) continue;
    if (oldest == nullptr || (oldest->backward_pass == 0 && call.backward_pass != 0)) oldest = &call;
  }
  return oldest;
}

Wait make_wait(const Roster& roster, const Process& process, const ThreadSlot& slot) {
  Wait wait{&process, slot};
  if (slot.kind == WaitKind::kGroup || slot.kind == WaitKind::kStore) {
    if (slot.kind == WaitKind::kGroup) wait.view = roster.group(process, slot.subject);
    wait.need = need_of_joining(roster, process, wait.view);
    return wait;
  }
  wait.call = slot.kind == WaitKind::kCall ? process.call(slot.subject) : oldest_pending_collective(process);
  if (wait.call == nullptr) return wait;
  if (wait.call->short_deadline != 0) wait.slot.short_deadline = 1;
  wait.view = roster.group(process, wait.call->group);
  if (wait.call->state == CallState::kPending) wait.need = need_of(roster, process, *wait.call);
  return wait;
}

}  // namespace

std::vector<int> Need::ranks() const {
  std::vector<int> all;
  std::ranges::copy_if(unobserved, std::back_inserter(all), [](int rank) { return rank >= 0; });
  for (const Process* process : processes) all.push_back(process->rank());
  std::ranges::sort(all);
  return all;
}

Need need_of(const Roster& roster, const Process& process, const Call& call) {
  const GroupView* view = roster.group(process, call.group);
  if (view == nullptr || (call.number == kUnnumbered && !is_transfer(call.op))) return {};
  const int own_rank = process.group(call.group)->rank;
  // Data from or to a root travels along a tree, so a rank depends on only some of the others.
  Need need{.any_may_suffice = is_transfer(call.op) ? call.peer == kNoPeer : call.peer != kNoPeer};
  for (int rank = 0; rank < view->size(); ++rank) {
    if (rank == own_rank || (is_transfer(call.op) && call.peer != kNoPeer && rank != call.peer)) continue;
    if (view->process(rank) == nullptr) {
      need.unobserved.push_back(view->record->is_default != 0 ? rank : -1);
    } else if (owes_part(roster, *view, own_rank, call, rank)) {
      need.processes.push_back(view->process(rank));
    } else if (is_transfer(call.op)) {
      return {};
    }
  }
  return need;
}

Nanos Wait::since() const {
  const Nanos start = std::max(slot.since, process->vitals.resumed);
  if (slot.tid != 0) return start;
  const Census& census = process->census;
  const bool idle = census.quiet_since != 0 && census.taken >= slot.since;
  return std::max(start, idle ? census.quiet_since : std::max(process->vitals.heartbeat, census.taken));
}

Stack Wait::stack() const {
  if (process->census.taken >= slot.since) {
    for (const ThreadSample& thread : std::span(process->census.threads.data(), process->census.count)) {
      if (thread.tid == slot.tid && thread.python != 0) return process->stack(thread.python);
    }
  }
  if (call != nullptr) return process->stack(call->stack);
  return view != nullptr ? process->stack(process->group(view->record->key)->stack) : Stack{};
}

std::string Wait::text() const {
  if (call != nullptr) return call_text(*call, view);
  if (slot.kind == WaitKind::kStore || (view != nullptr && view->record->is_default != 0)) {
    return "init_process_group";
  }
  return view != nullptr ? "new_group for " + view->text() : "a call that was not observed";
}

std::string Wait::awaited_text() const {
  const std::vector<int> ranks = need.ranks();
  if (need.is_met()) return "";
  if (ranks.empty()) return "a rank that was not observed";
  const bool one_of = need.any_may_suffice && ranks.size() > 1 && (call == nullptr || is_transfer(call->op));
  return (one_of ? "some of " : "") + ranks_text(ranks);
}

std::vector<Wait> find_waits(const Roster& roster) {
  std::vector<Wait> waits;
  for (const Process& process : roster.job().processes) {
    const size_t before = waits.size();
    for (const ThreadSlot& slot : process.threads) {
      if (slot.since != 0) waits.push_back(make_wait(roster, process, slot));
    }
    // Waits on a future cannot be hooked. An idle process with a call pending is taken to be in one.
    const Call* pending = oldest_pending_collective(process);
    if (waits.size() == before && pending != nullptr) {
      waits.push_back(make_wait(roster, process, {pending->issued, pending->serial, 0, WaitKind::kCall}));
    }
  }
  return waits;
}

Lines wait_lines(const std::vector<const Wait*>& waits) {
  std::vector<std::pair<std::vector<std::string>, std::vector<int>>> camps;
  std::vector<Visitor> visitors;
  for (const Wait* wait : waits) {
    const std::string awaited = wait->awaited_text();
    const std::vector<std::string> cells = {awaited.empty() ? "" : "for " + awaited, "in " + wait->text()};
    auto camp = std::ranges::find(camps, cells, &decltype(camps)::value_type::first);
    if (camp == camps.end()) camp = camps.insert(camp, {cells, {}});
    camp->second.push_back(wait->process->rank());
    if (Stack stack = wait->stack(); !stack.empty()) visitors.push_back({wait->process, std::move(stack)});
  }
  std::vector<Row> rows;
  rows.reserve(camps.size());
  for (const auto& [cells, ranks] : camps)
    rows.push_back({{ranks_do(ranks, "waits", "wait"), cells[0], cells[1]}});
  Lines lines = table(rows);
  for (const Place& place : group_by_place(visitors)) {
    lines.emplace_back();
    append(lines, place_lines(*place.process, place.stack, ranks_text(place.ranks) + " at "));
  }
  return lines;
}

Value waits_value(const std::vector<const Wait*>& waits, Nanos now) {
  Value::List list;
  for (const Wait* wait : waits) {
    list.emplace_back(Value::Object{
        {"rank", wait->process->rank()},
        {"waits_for", wait->need.ranks()},
        {"in", wait->text()},
        {"seconds", static_cast<double>(now - wait->since()) / kSecond},
        {"call", wait->call == nullptr ? Value() : call_value(*wait->process, *wait->call, wait->view)},
        {"stack", stack_value(wait->stack())},
    });
  }
  return list;
}

std::vector<int> waiting_ranks(const std::vector<const Wait*>& waits) {
  std::vector<int> ranks;
  for (const Wait* wait : waits) {
    if (std::ranges::count(ranks, wait->process->rank()) == 0) ranks.push_back(wait->process->rank());
  }
  return ranks;
}

}  // namespace guard
