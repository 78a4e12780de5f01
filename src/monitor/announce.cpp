#include "monitor/announce.h"

#include <algorithm>

#include "checks/checks.h"
#include "journal/reader.h"
#include "journal/system.h"
#include "journal/writer.h"
#include "monitor/state.h"
#include "process/recording.h"
#include "report/saved.h"
#include "report/text.h"

namespace guard {
namespace {

// Once a job has its root cause, the losses and waits that come after are not news.
bool only_follows(const Finding& finding, const std::string& run) {
  if (!finding.may_only_follow()) return false;
  return !run.empty() && std::ranges::count(load_findings(run), Severity::kError, &Finding::severity) != 0;
}

}  // namespace

Job observe_job() {
  const std::string run = current_run();
  Job job = run.empty() ? Job{.now = now()} : read_job(run);
  // Its file may be missing: the disk was full, or someone cleared the directory.
  if (std::ranges::none_of(job.processes, [](const Process& process) {
        return !process.sources && is_same_process(process.identity, own_journal().identity);
      })) {
    add_process(job, take_snapshot(own_journal()));
  }
  return job;
}

bool announce(Finding& finding) {
  const std::string run = current_run();
  attach_sources(finding);
  if ((!run.empty() && is_saved(run, finding)) || only_follows(finding, run)) return false;
  static std::array<std::atomic<uint64_t>, 16> said{};
  if (said[finding.key % said.size()].exchange(finding.key) == finding.key || !claim_finding(run, finding))
    return false;
  print(render(finding, use_colour(), run));
  return true;
}

void enforce(const Finding& finding) {
  if (!state().options.may_stop_job()) return;
  for (const uint64_t group : finding.broken_groups) stop_group(own_journal().verdicts, group, now());
}

void announce_pending_findings() {
  // A rank that has closed its connections records how it ended a moment later.
  const Nanos deadline = now() + 1500 * kMillisecond;
  const auto is_unsettled = [](const Finding& finding) {
    return finding.provisional && finding.check == check::kRankLost;
  };
  std::vector<Finding> findings = run_checks(observe_job());
  while (std::ranges::any_of(findings, is_unsettled) && now() < deadline) {
    sleep_for(50 * kMillisecond);
    findings = run_checks(observe_job());
  }
  for (Finding& finding : findings) announce(finding);
}

}  // namespace guard
