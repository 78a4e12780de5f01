#include "checks/stall.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "checks/activity.h"
#include "checks/dropped.h"
#include "checks/endings.h"
#include "checks/stream_order.h"
#include "checks/threads.h"
#include "checks/words.h"
#include "journal/hash.h"
#include "journal/shared.h"

namespace guard {
namespace {

struct Chain {
  std::vector<const Wait*> waits;
  std::vector<const Process*> awaited;  // at the end of the chain: they wait for no one
  std::vector<int> unobserved;
};

// A rank that is slowly making calls with others is the end of the chain, not a link in it.
bool is_link(const Wait& wait, Nanos now) {
  const Nanos least = std::min(kSecond, wait.process->identity.stall_after);
  return wait.process->liveness == Liveness::kAlive && now - wait.since() >= least && !wait.is_for_own_gpu();
}

Chain follow(const Wait& first, const std::vector<Wait>& waits, Nanos now) {
  Chain chain{{&first}};
  for (const Wait& wait : waits) {
    const bool alike = wait.view == first.view || wait.need.processes == first.need.processes;
    if (alike && is_link(wait, now)) add_once(chain.waits, &wait);
  }
  for (size_t i = 0; i < chain.waits.size(); ++i) {
    const Need& need = chain.waits[i]->need;
    for (const int rank : need.unobserved) add_once(chain.unobserved, rank);
    for (const Process* process : need.processes) {
      bool waits_too = false;
      for (const Wait& wait : waits) {
        if (wait.process != process || !is_link(wait, now)) continue;
        waits_too = true;
        add_once(chain.waits, &wait);
      }
      if (!waits_too) add_once(chain.awaited, process);
    }
  }
  // A cycle that is not a proved deadlock hangs on the threads that could still open it.
  if (chain.awaited.empty() && chain.unobserved.empty() && !first.need.is_met()) {
    for (const Wait* wait : chain.waits) {
      if (has_free_thread(*wait->process)) add_once(chain.awaited, wait->process);
    }
  }
  std::ranges::sort(chain.waits);
  std::ranges::sort(chain.awaited);
  return chain;
}

std::string advise(const Process& process, const Activity& activity) {
  if (process.liveness == Liveness::kStopped) {
    return fmt::format("a signal or a debugger stopped it. `kill -CONT {}` resumes it.",
                       process.identity.pid);
  }
  if (process.identity.joined == 0 && process.groups.empty()) {
    return fmt::format(
        "rank {} has not called init_process_group. It must not wait for anything that the others "
        "do only after that call.",
        process.rank());
  }
  if (activity.awaits_data) {
    return "a DataLoader worker has not delivered its batch. If it is blocked on a lock, the lock may have "
           "been "
           "held when the worker was forked: try multiprocessing_context=\"spawn\" or num_workers=0.";
  }
  return "if this wait is expected, nothing is wrong: the job goes on, and GUARD_STALL sets the seconds "
         "before "
         "this warning.";
}

void add_nccl_causes(Finding& finding, const Roster& roster, const Chain& chain, const Wait& first) {
  if (const Lines crossed = crossed_order_lines(roster); !crossed.empty()) {
    append(finding.lines, crossed);
    finding.help = {kCrossedOrderAdvice};
  } else if (first.need.is_met() && first.view != nullptr) {
    std::vector<std::string> hosts;
    for (const Member& member : first.view->members) {
      if (member.process != nullptr) add_once(hosts, shared::text(member.process->identity.host));
    }
    append(finding.lines,
           {{},
            {"  Every rank made a matching call, so the program is consistent."},
            {fmt::format("  The network or a GPU is suspect, on {}.", fmt::join(hosts, ", ")), true},
            {"  A kernel that was queued before the call may also be running still."}});
    finding.help = {
        "look for Xid lines in `dmesg` there, and run nccl-tests. NCCL_DEBUG=INFO shows the transport; "
        "NCCL_P2P_DISABLE=1 and NCCL_IB_DISABLE=1 each rule one out."};
    finding.evidence.emplace_back("hosts", Value::List(hosts.begin(), hosts.end()));
  } else if (chain.waits.size() > 1 && std::ranges::all_of(chain.waits, [](const Wait* wait) {
               return wait->call != nullptr && wait->call->op == Op::kSend;
             })) {
    finding.help = {
        "a large send waits until the peer receives, and every rank sends first. Use batch_isend_irecv, or "
        "let every second rank receive first."};
  }
  for (const Process* process : first.need.processes) {
    const Call* dropped = dropped_before(*process, first.call->group);
    if (dropped == nullptr || dropped->op != first.call->op ||
        dropped_before(*first.process, first.call->group, first.call->serial) != nullptr)
      continue;
    append(finding.lines, dropped_lines(*process, *dropped));
    finding.help = {kDroppedAdvice};
    finding.brief = false;
    break;
  }
}

Finding describe(const Chain& chain, const Wait& first, Nanos now, const char* verb) {
  Finding finding{.check = std::string(check::kStall), .severity = Severity::kWarning};
  finding.time = first.slot.since;
  finding.key = hash_of(check::kStall, first.process->identity.pid, first.slot.since);
  std::ranges::copy_if(chain.unobserved, std::back_inserter(finding.culprits),
                       [](int rank) { return rank >= 0; });
  const std::vector<int> unobserved = finding.culprits;
  for (const Process* process : chain.awaited) finding.culprits.push_back(process->rank());
  std::ranges::sort(finding.culprits);

  const std::vector<int> waiters = waiting_ranks(chain.waits);
  std::string awaited =
      first.need.is_met() ? "in a call that every rank has entered" : "for " + first.awaited_text();
  if (!finding.culprits.empty()) awaited = "for " + ranks_text(finding.culprits);
  const std::vector<int> needed = finding.culprits.empty() ? first.need.ranks() : finding.culprits;
  const bool is_cycle = waiters.size() > 1 && !needed.empty() && std::ranges::all_of(needed, [&](int rank) {
                          return std::ranges::count(waiters, rank) != 0;
                        });
  if (is_cycle) awaited = "for each other";
  finding.summary =
      fmt::format("{} {} {} {}", ranks_text(waiters), verb, duration_text(now - first.since()), awaited);
  finding.lines = {{}};
  append(finding.lines, wait_lines(chain.waits));

  constexpr size_t kMostShown = 4;
  Value::List activities;
  std::vector<std::string> headlines;
  finding.brief = !chain.awaited.empty() && chain.unobserved.empty();
  for (const Process* process : chain.awaited) {
    const Activity activity = describe_activity(*process, first.slot.since);
    finding.brief = finding.brief && activity.visibly_busy;
    if (activities.size() < kMostShown) {
      append(finding.lines, activity.lines);
      headlines.push_back(fmt::format("rank {} {}", process->rank(), activity.headline));
    }
    add_once(finding.help, advise(*process, activity));
    activities.emplace_back(activity.evidence);
  }
  if (!unobserved.empty()) {
    append(finding.lines,
           {{}, {fmt::format("  {} not observed", ranks_do(unobserved, "was", "were")), true}});
    finding.help.emplace_back(
        "a rank that was not observed has not started, has not imported torch yet, runs without libguard, or "
        "is on "
        "another machine.");
  }
  if (finding.brief) {
    finding.lines = {{fmt::format("  {}; the job goes on", fmt::join(headlines, "; "))}};
    finding.help.clear();
  } else if (headlines.size() == 1 && unobserved.empty() && !is_cycle) {
    finding.summary += ", which" + headlines.front().substr(headlines.front().find(' ', sizeof "rank"));
  }
  if (first.need.is_met()) {
    finding.help = {
        "no rank is missing, so the transfer itself is slow or stuck: a very large tensor, or the "
        "network interface (GLOO_SOCKET_IFNAME)."};
  }
  finding.evidence = {{"waits", waits_value(chain.waits, now)}, {"awaited", activities}};
  return finding;
}

void blame_timeout(Finding& finding) {
  if (finding.brief) {
    std::string& text = finding.lines.front().text;
    text.replace(text.rfind("; "), std::string::npos, "; raise the timeout if that is expected");
  } else if (!finding.culprits.empty()) {
    finding.help = {"the call timed out. Find out why the awaited rank was late, or raise the timeout."};
  }
}

}  // namespace

std::optional<Finding> check_stall(const Roster& roster, const std::vector<Wait>& waits) {
  const Nanos now = roster.job().now;
  const Wait* oldest = nullptr;
  for (const Wait& wait : waits) {
    // PyTorch's own timeout may be the shorter, and then the job is about to end.
    const bool is_long = now - wait.since() >= wait.process->identity.stall_after ||
                         (wait.process->vitals.timed_out > wait.slot.since && wait.call != nullptr);
    if (wait.process->liveness != Liveness::kAlive || !is_long || wait.is_for_own_gpu()) continue;
    if (oldest == nullptr || wait.slot.since < oldest->slot.since) oldest = &wait;
  }
  if (oldest == nullptr) return std::nullopt;
  const Chain chain = follow(*oldest, waits, now);
  Finding finding =
      describe(chain, *oldest, now, waiting_ranks(chain.waits).size() == 1 ? "has waited" : "have waited");
  if (oldest->call != nullptr && oldest->call->backend == Backend::kNccl)
    add_nccl_causes(finding, roster, chain, *oldest);
  if (oldest->process->vitals.timed_out > oldest->slot.since) blame_timeout(finding);
  return finding;
}

std::optional<Finding> check_timeout(const Roster& roster) {
  std::optional<Wait> first;
  for (const Process& process : roster.job().processes) {
    const Call* call = fatal_call(process);
    if (call == nullptr || !has_failed(process) || (first && first->call->ended <= call->ended)) continue;
    first = {&process,
             {call->issued, call->serial, process.identity.pid, WaitKind::kCall},
             call,
             roster.group(process, call->group)};
  }
  if (!first || first->view == nullptr || first->call->ended - first->call->issued < kSecond / 2)
    return std::nullopt;
  // By now the late ranks may have arrived, so they are found by when they did.
  const int own_rank = first->process->group(first->call->group)->rank;
  first->need = need_of(roster, *first->process, *first->call);
  for (int rank = 0; rank < first->view->size(); ++rank) {
    // If a member had left, the call failed on its closed connection and did not time out.
    const Nanos left =
        first->view->process(rank) == nullptr ? 0 : left_at(*first->view->process(rank), first->call->group);
    if (left != 0 && left < first->call->ended) return std::nullopt;
    const Call* other = roster.counterpart(*first->view, own_rank, *first->call, rank);
    if (other != nullptr && other->issued > first->call->ended)
      add_once(first->need.processes, first->view->process(rank));
  }
  if (first->need.processes.empty()) return std::nullopt;
  Finding finding =
      describe({{&*first}, first->need.processes, {}}, *first, first->call->ended, "gave up after waiting");
  finding.key = hash_of(check::kStall);
  blame_timeout(finding);
  return finding;
}

bool stall_continues(const Finding& stall, const std::vector<Wait>& waits) {
  return std::ranges::any_of(waits, [&](const Wait& wait) {
    if (wait.is_for_own_gpu()) return false;
    return wait.slot.since == stall.time || (wait.call != nullptr && wait.call->issued == stall.time);
  });
}

}  // namespace guard
