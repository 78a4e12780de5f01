#include "cluster/stall_watch.h"

#include <algorithm>

#include "checks/endings.h"
#include "checks/stall.h"
#include "report/saved.h"

namespace guard {

void StallWatch::close_if_cleared(const Job& job) {
  const Roster roster(job);
  if (!open_ || stall_continues(*open_, find_waits(roster))) return;
  Finding stall = std::move(*open_);
  open_.reset();
  // A wait that ended in an error did not clear.
  if (std::ranges::any_of(job.processes, [&](const Process& process) {
        const Call* failed = fatal_call(process);
        return (failed != nullptr && failed->ended > stall.time) || process.verdicts.count != 0;
      })) {
    return;
  }
  stall.cleared_after = job.now - stall.time;
  speaker_.announce_cleared(stall);
  replace_finding(speaker_.run(), stall);
  // A job that stalls at every checkpoint must not fill the disk.
  constexpr size_t kMostKept = 20;
  cleared_.push_back({.check = stall.check, .key = stall.key});
  if (cleared_.size() <= kMostKept) return;
  remove_finding(speaker_.run(), cleared_.front());
  cleared_.pop_front();
}

void StallWatch::update(const Job& job, Finding* stall) {
  close_if_cleared(job);
  if (stall == nullptr || open_ || is_saved(speaker_.run(), *stall)) {
    asked_at_ = 0;
    return;
  }
  if (asked_at_ == 0) {
    asked_at_ = job.now;
    speaker_.ask_for_stacks(stall->culprits, asked_at_);
  }
  const bool answered = std::ranges::none_of(job.processes, [&](const Process& process) {
    return process.liveness == Liveness::kAlive && process.vitals.heartbeat != 0 &&
           process.inspection.taken < asked_at_ && std::ranges::count(stall->culprits, process.rank()) != 0;
  });
  constexpr Nanos kPatience = 3 * kSecond;
  if (!answered && job.now - asked_at_ < kPatience) return;
  asked_at_ = 0;
  if (speaker_.announce(*stall)) open_ = *stall;
}

}  // namespace guard
