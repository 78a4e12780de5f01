#include "checks/waits.h"

#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "checks/places.h"
#include "checks/stream_order.h"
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
  if (call.backend == Backend::kNccl) {
    const Call* other = roster.counterpart(view, own_rank, call, rank);
    if (other == nullptr) return !has_made_counterpart(view, own_rank, call, rank);
    return member.process->liveness != Liveness::kAlive && other->state != CallState::kFinished;
  }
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

// A new group's members are not known until they arrive, so any rank that is not in it may be one.
// `view` is null for a wait on init_process_group's store.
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

const Call* oldest_pending_collective(const Process& process) {
  const Call* oldest = nullptr;
  for (const Call& call : process.calls) {
    if (call.state != CallState::kPending || is_transfer(call.op) || call.backend != Backend::kGloo) continue;
    if (oldest == nullptr || (oldest->backward_pass == 0 && call.backward_pass != 0)) oldest = &call;
  }
  return oldest;
}

Wait make_device_wait(const Roster& roster, const Process& process, const ThreadSlot& slot,
                      std::span<const uint64_t> serials) {
  DeviceNeed found = need_on_device(roster, process, serials);
  Wait wait{&process, slot, found.call, nullptr, std::move(found.need)};
  if (wait.call == nullptr) return wait;
  wait.view = roster.group(process, wait.call->group);
  if (wait.call->short_deadline != 0) wait.slot.short_deadline = 1;

  return wait;
}

Wait make_wait(const Roster& roster, const Process& process, const ThreadSlot& slot) {
  if (slot.kind >= WaitKind::kDevice)
    return make_device_wait(roster, process, slot,
                            std::array{slot.subject, slot.others[0], slot.others[1], slot.others[2]});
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

// A call that is merely not known to have ended is no sign of a wait.
std::optional<Wait> find_unhooked_nccl_wait(const Roster& roster, const Process& process) {
  std::map<uint32_t, uint64_t> last_by_stream;
  Nanos asked = process.vitals.polled;
  for (const Call& call : process.calls) {
    if (call.backend != Backend::kNccl || call.state != CallState::kPending) continue;
    if (is_set_up(call.op) && process.vitals.heartbeat - asked < kSettleTime)
      return make_wait(roster, process, {call.issued, call.serial, 0, WaitKind::kCall});
    if (call.launch != 0) last_by_stream[call.stream] = call.serial;
    asked = std::max(asked, call.seen_pending);
  }
  std::vector<uint64_t> serials;
  serials.reserve(last_by_stream.size());
  for (const auto& entry : last_by_stream) serials.push_back(entry.second);
  Wait wait = make_device_wait(roster, process, {.kind = WaitKind::kDevice}, serials);
  const bool is_held = !wait.need.is_met() && !wait.need.is_unproven;
  if (wait.call == nullptr || (!is_held && process.vitals.heartbeat - asked >= kSettleTime))
    return std::nullopt;
  wait.slot.since = wait.call->issued;
  // A program may leave a call behind and go on, as with a receive that it posted just in case.
  if (is_transfer(wait.call->op) || process.vitals.heartbeat - process.vitals.polled >= kSettleTime)
    wait.need.is_unproven = true;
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

bool has_made_counterpart(const GroupView& view, int own_rank, const Call& call, int rank) {
  const Member& member = view.members[rank];
  if (!is_transfer(call.op) && call.series == 0) return member.group->issued > call.number;
  // Old records are overwritten, so only an earlier one on the same channel shows how far the member has
  // come.
  bool is_unknown = is_transfer(call.op) && member.process->counters.calls >= Journal::kCalls;
  for (const Call& other : member.process->calls) {
    const bool pairs = is_transfer(call.op)
                           ? is_transfer(other.op) && other.op != call.op && other.peer == own_rank
                           : other.op == call.op;
    if (!pairs || other.group != call.group || other.series != call.series ||
        other.state == CallState::kCaptured)
      continue;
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

Nanos Wait::since() const {
  const Nanos start = std::max(slot.since, process->vitals.resumed);
  if (slot.tid != 0) return start;
  const Census& census = process->census;
  const bool idle = census.quiet_since != 0 && census.taken >= slot.since &&
                    process->vitals.heartbeat - census.taken < kSettleTime;
  return std::max(start, idle ? census.quiet_since : std::max(process->vitals.heartbeat, census.taken));
}

// Over NCCL, DDP's futures are complete at once.
bool Wait::is_for_own_gpu() const {
  return call == nullptr &&
         (slot.kind >= WaitKind::kDevice || (slot.kind == WaitKind::kGradients && process->platform));
}

Stack Wait::stack() const {
  if (process->census.taken >= slot.since && slot.tid != 0) {
    Stack outer;
    Stack inner;
    for (const ThreadSample& thread : std::span(process->census.threads.data(), process->census.count)) {
      if (thread.tid == slot.on_behalf_of) outer = process->stack(thread.python);
      if (thread.tid == slot.tid) inner = process->stack(thread.python);
    }
    outer.insert(outer.end(), inner.begin(), inner.end());
    if (!outer.empty()) return outer;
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
    const bool is_unexplained = std::ranges::all_of(std::span(waits).subspan(before), [&](const Wait& wait) {
      return wait.is_for_own_gpu() &&
             (wait.slot.kind == WaitKind::kGradients || process.vitals.timed_out != 0);
    });
    if (auto wait = is_unexplained ? find_unhooked_nccl_wait(roster, process) : std::nullopt)
      waits.push_back(std::move(*wait));
  }
  return waits;
}

Lines wait_lines(const std::vector<const Wait*>& waits) {
  std::vector<std::pair<std::vector<std::string>, std::vector<int>>> camps;
  std::vector<Visitor> visitors;
  std::vector<Visitor> callers;
  for (const Wait* wait : waits) {
    const std::string awaited = wait->awaited_text();
    const std::vector<std::string> cells = {awaited.empty() ? "" : "for " + awaited, "in " + wait->text()};
    auto camp = std::ranges::find(camps, cells, &decltype(camps)::value_type::first);
    if (camp == camps.end()) camp = camps.insert(camp, {cells, {}});
    camp->second.push_back(wait->process->rank());
    const Stack stack = wait->stack();
    if (stack.empty()) continue;
    visitors.push_back({wait->process, stack});
    // An NCCL call returns at once, so the wait for it is often on another line.
    Stack origin = wait->call != nullptr && runs_on_device(*wait->call)
                       ? wait->process->stack(wait->call->stack)
                       : Stack{};
    if (!origin.empty() && *main_frame(origin) != *main_frame(stack))
      callers.push_back({wait->process, std::move(origin)});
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
  for (const Place& place : group_by_place(callers)) {
    lines.emplace_back();
    append(lines, place_lines(*place.process, place.stack,
                              ranks_text(place.ranks) + " made that call earlier, at "));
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
