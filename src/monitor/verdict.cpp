#include "monitor/verdict.h"

#include <algorithm>

#include "checks/mismatch.h"
#include "journal/shared.h"
#include "journal/system.h"
#include "journal/writer.h"
#include "monitor/announce.h"
#include "monitor/link.h"
#include "monitor/requests.h"
#include "monitor/state.h"
#include "report/saved.h"
#include "report/text.h"

namespace guard {
namespace {

std::optional<Finding> find_mismatch_of(uint64_t group_key) {
  const Job job = observe_job();
  const Roster roster(job);
  for (const Mismatch& mismatch : find_mismatches(roster)) {
    if (mismatch.view->record->key == group_key) return explain_mismatch(mismatch);
  }
  return std::nullopt;
}

}  // namespace

std::string judge_mismatch(LiveGroup& group, bool is_on_this_node) {
  if (group.reported.exchange(true) && !state().options.may_stop_job()) return "";
  const uint64_t key = group.record->key;
  if (const Switchboard* switchboard = own_switchboard();
      switchboard != nullptr && (!is_on_this_node || find_mismatch_of(key))) {
    if (ask_for_verdict() && has_stopped(switchboard->stopped, key)) return explain_stopped_group();
  }
  // Until a majority is in, the rank that has noticed may be the only one that is right.
  constexpr Nanos kForMajority = 4 * kSecond;
  constexpr Nanos kForStragglers = kSecond / 2;
  const Nanos start = now();
  std::optional<Finding> finding = find_mismatch_of(key);
  while (finding && finding->provisional && !is_saved(current_run(), *finding) &&
         now() - start < (finding->culprits.empty() ? kForMajority : kForStragglers)) {
    sleep_for(20 * kMillisecond);
    finding = find_mismatch_of(key);
  }
  if (!finding) return "";
  announce(*finding);
  enforce(*finding);
  return render(*finding, false, current_run());
}

std::string explain_stopped_group() {
  const std::string run = current_run();
  std::vector<Finding> findings = load_findings(run);
  std::erase_if(findings, [](const Finding& finding) { return finding.severity != Severity::kError; });
  if (findings.empty()) return "libguard: error: this process group was stopped; see: guard report " + run;
  const Finding& latest = *std::ranges::max_element(findings, {}, &Finding::time);
  const Switchboard* switchboard = own_switchboard();
  const std::string reporter = switchboard != nullptr ? shared::text(switchboard->reporter) : "";
  return reporter.empty() ? render(latest, false, run) : render_pointer(latest, reporter, run);
}

}  // namespace guard
