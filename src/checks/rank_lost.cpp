#include "checks/rank_lost.h"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>

#include "checks/dropped.h"
#include "checks/endings.h"
#include "checks/places.h"
#include "checks/threads.h"
#include "checks/words.h"
#include "journal/dtype.h"
#include "journal/hash.h"

namespace guard {
namespace {

// A launcher that sees one rank die ends the others well within this time.
constexpr Nanos kLauncherReaction = 30 * kSecond;

// One that died of another's loss, of a timeout or of a verdict is not where the trouble began.
bool may_be_cause(const Process& process) {
  return fatal_call(process) == nullptr && process.ending.kind != EndKind::kEndedByGuard &&
         !was_interrupted(process);
}

// On Gloo, a member that still runs may arrive, or close its connections. Either gives the waiter an error to
// catch.
bool may_be_released(const Wait& wait, const std::vector<Wait>& waits, Nanos now) {
  if (wait.call == nullptr || wait.view == nullptr || wait.call->backend == Backend::kNccl) return false;
  return std::ranges::any_of(wait.view->members, [&](const Member& member) {
    const Process* other = member.process;
    if (other == nullptr) return !is_transfer(wait.call->op);
    if (other == wait.process || other->liveness == Liveness::kGone) return false;
    const Call* failed = fatal_call(*other);
    const bool matters = std::ranges::count(wait.need.processes, other) != 0 ||
                         (failed != nullptr && failed->group == wait.call->group);
    return matters && std::ranges::none_of(waits, [&](const Wait& its) {
             return its.process == other && now - its.since() >= kSettleTime;
           });
  });
}

bool is_blocked_by(const Wait& wait, const Process& lost, Nanos now) {
  const Need& need = wait.need;
  const auto is_gone = [](const Process* process) { return process->liveness == Liveness::kGone; };
  // A rank that has destroyed an NCCL group may live on, or be held up in doing so, and its peers get no
  // error.
  const bool is_nccl = wait.call != nullptr && wait.call->backend == Backend::kNccl;
  const Group* membership = is_nccl ? lost.group(wait.call->group) : nullptr;
  const Nanos left = is_gone(&lost) ? lost.last_seen() : membership != nullptr ? membership->destroyed : 0;
  if (wait.process->liveness != Liveness::kAlive || (ended_at(*wait.process) != 0 && !is_nccl) || left == 0 ||
      wait.slot.short_deadline != 0 || need.is_unproven || std::ranges::count(need.processes, &lost) == 0 ||
      now - std::max(wait.since(), left) < kSettleTime) {
    return false;
  }
  // A listener thread may be left waiting for a rank that has finished, while the process gets on with its
  // work.
  const int64_t thread = wait.slot.on_behalf_of != 0 ? wait.slot.on_behalf_of : wait.slot.tid;
  if (thread != 0 && thread != wait.process->identity.pid && has_free_thread(*wait.process)) return false;
  // It may have been a set-up script that inherited RANK, with the real rank still to come.
  if (lost.identity.joined == 0 && lost.identity.parent_pid != wait.process->identity.parent_pid &&
      !has_failed(lost) && !has_vanished(lost)) {
    return false;
  }
  return !need.any_may_suffice || (need.unobserved.empty() && std::ranges::all_of(need.processes, is_gone));
}

bool were_cancelled_together(const Process& a, const Process& b) {
  return got_signal(a, SIGTERM) && got_signal(b, SIGTERM) && a.ending.sender == b.ending.sender;
}

bool failed_because_of(const Roster& roster, const Process& survivor, const Process& lost) {
  const Call* call = fatal_call(survivor);
  if (call == nullptr || !has_failed(survivor) || lost.group(call->group) == nullptr) return false;
  const Nanos left = left_at(lost, call->group);
  if (left == 0 || left > call->ended || were_cancelled_together(survivor, lost)) return false;
  // A closed connection fails every call on it, also those that the lost rank had no part in.
  return has_failed(lost) || has_vanished(lost) ||
         std::ranges::count(need_of(roster, survivor, *call).processes, &lost) != 0;
}

bool was_terminated_after(const Process& survivor, const Process& lost) {
  if (!got_signal(survivor, SIGTERM) || survivor.ending.exception_time != 0) return false;
  if (!has_failed(lost) && !has_vanished(lost)) return false;
  if (were_cancelled_together(survivor, lost)) return false;
  const Nanos delay = survivor.ending.time - ended_at(lost);
  // Ranks that are all told to stop die in any order. Only a launcher's own children get told because of one.
  const bool from_launcher = survivor.ending.sender == survivor.identity.parent_pid;
  return survivor.identity.role == Role::kRank && delay > 0 && delay < kLauncherReaction &&
         (from_launcher || delay > kSecond);
}

std::string progress_text(const Process& process) {
  if (process.identity.joined == 0) return "before it called init_process_group";
  if (process.counters.backward_passes != 0) {
    return "after " + counted(process.counters.backward_passes, "backward pass", "backward passes");
  }
  return process.calls.empty() ? "before its first collective"
                               : "after " + counted(process.calls.back().serial, "call");
}

std::string fate_text(const Process& process) {
  const std::string handled = process.site_name(process.ending.handling);
  if (ended_at(process) == 0) return handled.empty() ? "destroyed its process group" : "raised " + handled;
  const bool says_more =
      !handled.empty() && process.ending.exception_time == 0 && !handled.starts_with("SystemExit");
  return says_more ? fmt::format("raised {}, and then {}", handled, ending_text(process))
                   : ending_text(process);
}

Lines lost_lines(const Roster& roster, const Process& lost) {
  Lines lines = {{},
                 {fmt::format("  rank {} ({}) {}", lost.rank(), process_text(lost), fate_text(lost)), true}};
  if (has_vanished(lost)) lines.push_back({"  " + memory_text(lost)});
  const Stack end =
      lost.stack(lost.ending.exception_time != 0 ? lost.ending.exception_stack : lost.ending.stack);
  if (!end.empty()) append(lines, place_lines(lost, end, "at "));
  if (!lost.calls.empty()) {
    const Call& last = lost.calls.back();
    lines.push_back({"  its last call was " + call_text(last, roster.group(lost, last.group))});
    append(lines, place_lines(lost, lost.stack(last.stack), "from "));
  }
  return lines;
}

Lines survivor_lines(const Roster& roster, const std::vector<const Process*>& lost) {
  std::map<std::string, std::vector<int>> fates;
  std::vector<Visitor> visitors;
  for (const Process& process : roster.job().processes) {
    if (std::ranges::count(lost, &process) != 0 || process.identity.role != Role::kRank) continue;
    if (const Call* call = fatal_call(process)) {
      fates["failed in " + call_text(*call, roster.group(process, call->group))].push_back(process.rank());
      visitors.push_back({&process, process.stack(call->stack)});
    } else if (got_signal(process, SIGTERM)) {
      fates["got SIGTERM"].push_back(process.rank());
    }
  }
  if (fates.empty()) return {};
  const bool left_in_order = std::ranges::none_of(
      lost, [](const Process* process) { return has_failed(*process) || has_vanished(*process); });
  Lines lines = {{}, {left_in_order ? "  Others still needed it:" : "  These errors only follow from that:"}};
  for (const auto& [fate, ranks] : fates)
    lines.push_back({fmt::format("    {} {}", ranks_text(ranks), fate)});
  for (const Place& place : group_by_place(visitors)) {
    lines.emplace_back();
    append(lines, place_lines(*place.process, place.stack, ranks_text(place.ranks) + " at "));
  }
  return lines;
}

// The line of a call that failed for want of `lost`, if that rank has never been there.
std::optional<std::string> line_never_reached(const Job& job, const Process& lost) {
  for (const Process& other : job.processes) {
    const Call* call = fatal_call(other);
    if (call == nullptr || is_transfer(call->op) ||
        other.counters.backward_passes != lost.counters.backward_passes)
      continue;
    const Stack stack = other.stack(call->stack);
    if (!stack.empty() && find_site(lost, stack, op_name(call->op)) == 0)
      return location_text(other, *main_frame(stack));
  }
  return std::nullopt;
}

std::string advise(const Job& job, const Process& lost) {
  if (has_vanished(lost)) {
    const Vitals& vitals = lost.vitals;
    if (vitals.limit_bytes != 0 && vitals.shared_used_bytes >= vitals.limit_bytes / 10 * 8) {
      return "memory was close to the limit, so the out-of-memory killer is the likely cause. Use a smaller "
             "batch "
             "or fewer DataLoader workers, or ask for more memory.";
    }
    return "SIGKILL comes from the out-of-memory killer, a scheduler or a person. Memory was not seen near "
           "the "
           "limit, but one large allocation can get there between samples: look in `dmesg` and the "
           "scheduler's log.";
  }
  if (fate_text(lost).starts_with("raised"))
    return fmt::format("read rank {}'s traceback first.", lost.rank());
  if (lost.ending.kind == EndKind::kSignal) {
    return lost.ending.sender > 0 && lost.ending.sender != lost.identity.pid
               ? "another process sent the signal: look in the launcher's or the scheduler's log."
               : fmt::format("the crash is in rank {} itself. Read its output first.", lost.rank());
  }
  if (has_failed(lost)) return fmt::format("read rank {}'s output to see why it exited.", lost.rank());
  if (ended_at(lost) == 0)
    return "a rank may destroy a group only when the others have no more calls to make on it.";
  if (const auto line = line_never_reached(job, lost)) {
    return fmt::format(
        "rank {} ended without reaching {}. Every rank must make that call, or none: check that it is not "
        "under a condition such as `if rank == 0`.",
        lost.rank(), *line);
  }
  return "it finished while others still had calls to make with it. Give every rank the same number of "
         "batches, "
         "and make every early exit a decision that all ranks share.";
}

}  // namespace

std::optional<Finding> check_rank_lost(const Roster& roster, const std::vector<Wait>& waits) {
  const Job& job = roster.job();
  std::vector<const Process*> lost;
  std::vector<const Wait*> blocked;
  for (const Process& candidate : job.processes) {
    if ((candidate.identity.role != Role::kRank && candidate.groups.empty()) || !may_be_cause(candidate))
      continue;
    bool missed = std::ranges::any_of(job.processes, [&](const Process& other) {
      return &other != &candidate &&
             (failed_because_of(roster, other, candidate) || was_terminated_after(other, candidate));
    });
    for (const Wait& wait : waits) {
      if (!is_blocked_by(wait, candidate, job.now) || may_be_released(wait, waits, job.now)) continue;
      missed = true;
      if (std::ranges::count(blocked, &wait) == 0) blocked.push_back(&wait);
    }
    if (missed) lost.push_back(&candidate);
  }
  // The launcher's SIGTERM to the survivors is not a second loss.
  const std::vector<const Process*> suspects = lost;
  std::erase_if(lost, [&](const Process* process) {
    return std::ranges::any_of(suspects,
                               [&](const Process* other) { return was_terminated_after(*process, *other); });
  });
  if (lost.empty()) return std::nullopt;

  const Process& first = **std::ranges::min_element(lost, {}, &Process::last_seen);
  Finding finding{.check = std::string(check::kRankLost), .key = hash_of(check::kRankLost)};
  finding.time = first.last_seen();
  Value::List endings;
  for (const Process* process : lost) {
    finding.culprits.push_back(process->rank());
    // The others' SIGTERM may be on its way.
    const bool may_be_cancel = got_signal(*process, SIGTERM) && job.now - process->ending.time < kSecond / 2;
    finding.provisional =
        finding.provisional || (ended_at(*process) == 0 && blocked.empty()) || may_be_cancel;
    append(finding.lines, lost_lines(roster, *process));
    Value::Object ending = ending_value(*process);
    ending.emplace(ending.begin(), "rank", process->rank());
    ending.emplace_back("backward_passes", process->counters.backward_passes);
    endings.emplace_back(ending);
  }
  constexpr size_t kLongestFate = 100;
  finding.summary = fmt::format("rank {} {} {}", first.rank(), shortened(fate_text(first), kLongestFate),
                                progress_text(first));
  if (fate_text(first).starts_with("raised")) {
    finding.summary = fmt::format("rank {}, {}, {}", first.rank(), progress_text(first),
                                  shortened(fate_text(first), kLongestFate));
  }
  if (lost.size() > 1) finding.summary += fmt::format(" ({} are lost)", ranks_text(finding.culprits));
  append(finding.lines, survivor_lines(roster, lost));
  if (!blocked.empty()) {
    finding.lines.emplace_back();
    append(finding.lines, wait_lines(blocked));
  }
  for (const Wait* wait : blocked) finding.broken_groups.push_back(wait->group_key());
  finding.help = {advise(job, first)};
  for (const Wait* wait : blocked) {
    const Call* dropped = wait->call != nullptr ? dropped_before(first, wait->call->group) : nullptr;
    if (dropped == nullptr || dropped->op != wait->call->op || has_failed(first) || has_vanished(first))
      continue;
    append(finding.lines, dropped_lines(first, *dropped));
    finding.help = {kDroppedAdvice};
    break;
  }
  finding.evidence = {{"lost", endings}, {"waits", waits_value(blocked, job.now)}};
  return finding;
}

}  // namespace guard
