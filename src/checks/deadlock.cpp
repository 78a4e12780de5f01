#include "checks/deadlock.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "checks/places.h"
#include "checks/stream_order.h"
#include "checks/threads.h"
#include "checks/words.h"
#include "journal/dtype.h"
#include "journal/hash.h"

namespace guard {
namespace {

using Stuck = std::set<const Process*>;

// NCCL may be slow to return from a call for reasons of its own.
bool may_end_by_itself(const Wait& wait) {
  return wait.slot.short_deadline != 0 || wait.slot.kind == WaitKind::kEnqueue;
}

bool is_at_rest(const Process& process, const std::vector<Wait>& waits, Nanos now) {
  Nanos last_change = 0;
  for (const Wait& wait : waits) {
    if (wait.process != &process || wait.slot.tid == 0) continue;
    if (may_end_by_itself(wait)) return false;
    last_change = std::max(last_change, wait.since());
  }
  if (last_change == 0 || process.liveness != Liveness::kAlive) return false;
  for (const Call& call : process.calls) last_change = std::max({last_change, call.issued, call.ended});
  const Census& census = process.census;
  return has_settled(process, last_change, now) && now - census.taken < kSecond + process.clock_error &&
         census.quiet_since != 0 && now - census.quiet_since >= kSettleTime / 2 + process.clock_error &&
         !has_free_thread(process);
}

bool can_be_met(const Need& need, const Stuck& stuck) {
  const auto moves = [&](const Process* process) { return !stuck.contains(process); };
  if (need.is_met() || need.is_unproven) return true;
  if (need.is_closed) return false;
  return need.any_may_suffice ? !need.unobserved.empty() || std::ranges::any_of(need.processes, moves)
                              : std::ranges::all_of(need.processes, moves);
}

// A pending Gloo collective counts even if no thread waits for it: its future's callback can make new calls.
std::vector<Need> ways_forward(const Roster& roster, const Process& process, const std::vector<Wait>& waits) {
  std::vector<Need> needs;
  for (const Wait& wait : waits) {
    if (wait.process == &process) needs.push_back(wait.need);
  }
  for (const Call& call : process.calls) {
    if (call.backend == Backend::kNccl) continue;
    if (call.state == CallState::kUntracked && !is_transfer(call.op)) needs.emplace_back();
    if (call.state == CallState::kPending && !is_transfer(call.op))
      needs.push_back(need_of(roster, process, call));
  }
  return needs;
}

Stuck find_stuck(const Roster& roster, const std::vector<Wait>& waits) {
  Stuck stuck;
  std::map<const Process*, std::vector<Need>> needs;
  for (const Process& process : roster.job().processes) {
    if (!is_at_rest(process, waits, roster.job().now)) continue;
    stuck.insert(&process);
    needs[&process] = ways_forward(roster, process, waits);
  }
  for (const Wait& wait : waits) {
    const bool is_proved = wait.need.is_cycle && !wait.need.is_unproven && !may_end_by_itself(wait);
    if (!is_proved || wait.process->liveness != Liveness::kAlive ||
        !has_settled(*wait.process, wait.since(), roster.job().now))
      continue;
    stuck.insert(wait.process);
    needs.erase(wait.process);
  }
  for (bool changed = true; changed;) {
    changed = false;
    for (const auto& [process, ways] : needs) {
      const bool moves = std::ranges::any_of(ways, [&](const Need& need) { return can_be_met(need, stuck); });
      if (moves && stuck.erase(process) != 0) changed = true;
    }
  }
  return stuck;
}

bool is_between_two(const Wait* wait) {
  return wait->call != nullptr &&
         (is_transfer(wait->call->op) || (wait->call->op == Op::kConnect && wait->call->peer != kNoPeer));
}

// The ranks that are away from the one collective where most ranks wait.
std::vector<int> find_strays(const std::vector<const Wait*>& waits) {
  const std::vector<int> everyone = waiting_ranks(waits);
  for (const Wait* wait : waits) {
    if (wait->view == nullptr || is_between_two(wait)) continue;
    std::vector<int> absent = wait->need.ranks();
    // Where calls hold each other up, every rank has made this one, but some are stuck at another.
    if (wait->need.is_closed) {
      absent = everyone;
      for (const Wait* other : waits) {
        if (other->view == wait->view) std::erase(absent, other->process->rank());
      }
    }
    const bool most_are_here = absent.size() * 2 < wait->view->members.size() &&
                               (wait->view->members.size() - absent.size()) * 2 > everyone.size();
    if (most_are_here) return wait->need.is_closed ? absent : ranks_of(wait->need.processes);
  }
  return {};
}

std::string advise(const std::vector<const Wait*>& involved) {
  // A rank that nobody waits for is only a bystander.
  std::vector<const Wait*> waits;
  std::ranges::copy_if(involved, std::back_inserter(waits), [&](const Wait* wait) {
    return std::ranges::any_of(involved, [&](const Wait* other) {
      return std::ranges::count(other->need.processes, wait->process) != 0;
    });
  });
  const auto all_in = [&](Op op) {
    return std::ranges::all_of(
        waits, [&](const Wait* wait) { return wait->call != nullptr && wait->call->op == op; });
  };
  const auto in_transfer = [](const Wait* wait) {
    return wait->call != nullptr && is_transfer(wait->call->op);
  };
  if (all_in(Op::kSend)) {
    return "send waits until the peer receives, and every rank sends first. Use isend and irecv or "
           "batch_isend_irecv, or let every second rank receive first.";
  }
  if (all_in(Op::kRecv)) return "every rank receives first, so none sends. Let one send first, or use irecv.";
  const auto connects_pair = [](const Wait* wait) {
    return wait->call != nullptr && wait->call->op == Op::kConnect && wait->call->peer != kNoPeer;
  };
  if (std::ranges::any_of(waits, connects_pair)) {
    return "the first send or receive between two ranks blocks until the other makes one too. A call in "
           "batch_isend_irecv pairs only with another in batch_isend_irecv.";
  }
  if (std::ranges::any_of(
          waits, [](const Wait* wait) { return wait->call == nullptr || wait->call->op == Op::kSplit; })) {
    return "every rank must call new_group, in the same order, even for groups that it is not in.";
  }
  if (const auto wait = std::ranges::find_if(waits, in_transfer); wait != waits.end()) {
    if ((*wait)->call->backend == Backend::kNccl)
      return "a send pairs only with a receive that names the sender, on the same group. Check those, and "
             "that the ranks make their calls in the same order.";
    return "a send pairs only with a receive that names the sender and has the same tag and group. Check "
           "those, "
           "and that the ranks make their calls in the same order.";
  }
  return "the ranks wait on different groups. Ranks that share groups must call them in the same order, and "
         "with the same group= argument.";
}

}  // namespace

std::optional<Finding> check_deadlock(const Roster& roster, const std::vector<Wait>& waits) {
  const Stuck stuck = find_stuck(roster, waits);
  if (stuck.empty()) return std::nullopt;
  Finding finding{.check = std::string(check::kDeadlock), .key = hash_of(check::kDeadlock)};
  std::vector<const Wait*> involved;
  for (const Wait& wait : waits) {
    // A rank that has only just joined the wait is not part of the proof, but belongs in the picture.
    const bool has_joined =
        wait.slot.tid != 0 && wait.process->liveness == Liveness::kAlive && !can_be_met(wait.need, stuck);
    if (has_joined || stuck.contains(wait.process)) involved.push_back(&wait);
    if (!stuck.contains(wait.process)) continue;
    finding.time = std::max(finding.time, wait.slot.since);
    finding.broken_groups.push_back(wait.group_key());
  }
  finding.culprits = find_strays(involved);
  std::ranges::sort(finding.culprits);
  finding.summary =
      fmt::format("{} wait for each other, and none can go on", ranks_text(waiting_ranks(involved)));
  finding.lines = {{}};
  append(finding.lines, wait_lines(involved));
  finding.lines.emplace_back();
  finding.lines.push_back({finding.culprits.empty() ? "  No one rank is to blame."
                                                    : fmt::format("  {} not where most ranks are.",
                                                                  ranks_do(finding.culprits, "is", "are")),
                           !finding.culprits.empty()});
  const Lines crossed = crossed_order_lines(roster);
  append(finding.lines, crossed);
  finding.help = {crossed.empty() ? advise(involved) : kCrossedOrderAdvice};
  finding.evidence = {{"waits", waits_value(involved, roster.job().now)}};
  return finding;
}

}  // namespace guard
