#include "report/run_report.h"

#include <fmt/format.h>

#include <algorithm>

#include "checks/checks.h"
#include "checks/endings.h"
#include "checks/launches.h"
#include "checks/places.h"
#include "checks/platforms.h"
#include "checks/roster.h"
#include "checks/words.h"
#include "journal/shared.h"
#include "report/json.h"
#include "report/saved.h"
#include "report/text.h"

namespace guard {
namespace {

// A set-up script that inherited RANK is not the rank, and a launcher is not one beside its ranks.
std::vector<const Process*> ranks_of(const Job& job) {
  std::map<int, const Process*> by_rank;
  for (const Process& process : job.processes) {
    if (process.identity.role == Role::kHelper) continue;
    const Process*& holder = by_rank[process.rank()];
    if (holder == nullptr || holder->identity.joined == 0) holder = &process;
  }
  std::vector<const Process*> ranks;
  ranks.reserve(by_rank.size());
  for (const auto& entry : by_rank) ranks.push_back(entry.second);
  return ranks;
}

// The last few, and any older one that never ended.
std::vector<const Call*> last_calls(const Process& process, size_t count) {
  std::vector<const Call*> calls;
  for (size_t i = 0; i < process.calls.size(); ++i) {
    const Call& call = process.calls[i];
    const bool open = call.state == CallState::kPending && calls.size() < count;
    if (open || i + count >= process.calls.size()) calls.push_back(&call);
  }
  return calls;
}

const char* cupti_name(CuptiState state) {
  constexpr auto kNames =
      std::to_array<const char*>({"off", "missing", "taken", "yielded", "full", "rare", "unknown"});
  return kNames[std::min(static_cast<size_t>(state), kNames.size() - 1)];
}

std::vector<LaunchSource> recent_sources(const Process& process) {
  std::vector<const Launch*> launches;
  launches.reserve(process.launches.size());
  for (const Launch& launch : process.launches) launches.push_back(&launch);
  return group_launches(process, launches);
}

Lines rank_lines(const Roster& roster, const Process& process) {
  constexpr size_t kCallsShown = 5;

  Lines lines = {
      {},
      {fmt::format("rank {} ({}) {}", process.rank(), process_text(process), ending_text(process)), true}};
  if (has_vanished(process) && process.vitals.resident_bytes != 0)
    lines.push_back({"    " + memory_text(process)});
  std::vector<Row> rows;
  for (const Call* call : last_calls(process, kCallsShown)) {
    rows.push_back({{state_name(call->state), call_text(*call, roster.group(process, call->group)),
                     place_text(process, process.stack(call->stack))}});
  }
  if (rows.empty()) rows.push_back({{"no collective calls observed"}});
  append(lines, table(rows));
  if (process.launches.empty()) return lines;
  constexpr size_t kSourcesShown = 10;
  lines.push_back({fmt::format("  its latest kernels (CUPTI: {}):", cupti_name(process.cupti))});
  append(lines, source_lines(process, recent_sources(process), kSourcesShown));
  return lines;
}

Value rank_value(const Roster& roster, const Process& process) {
  constexpr size_t kCallsListed = 20;
  Value::Object value = {{"rank", process.rank()},
                         {"world_size", process.identity.world_size},
                         {"host", shared::text(process.identity.host)},
                         {"pid", process.identity.pid}};
  for (auto& field : ending_value(process)) value.push_back(std::move(field));
  Value::List calls;
  for (const Call* call : last_calls(process, kCallsListed)) {
    calls.emplace_back(call_value(process, *call, roster.group(process, call->group)));
  }
  value.emplace_back("calls", process.counters.calls);
  value.emplace_back("backward_passes", process.counters.backward_passes);
  value.emplace_back("last_calls", calls);
  if (!process.platform) return value;
  value.emplace_back("platform", platform_value(*process.platform));
  value.emplace_back("cupti", cupti_name(process.cupti));
  value.emplace_back("launches", sources_value(process, recent_sources(process)));
  return value;
}

}  // namespace

RunReport read_run(const std::string& run) {
  RunReport report{run};
  report.job = read_job(run, &report.skipped);
  report.findings = load_findings(run, &report.skipped);
  const bool explained = report.has_error();
  for (Finding& finding : run_checks(report.job)) {
    const auto saved = std::ranges::find(report.findings, finding.key, &Finding::key);
    if (saved != report.findings.end()) {
      // Ranks that failed at the same line after the first had reported.
      const bool of_argument = finding.check == check::kBadIndex || finding.check == check::kBadValue ||
                               finding.check == check::kDeviceError;
      if (of_argument && finding.culprits.size() > saved->culprits.size()) saved->culprits = finding.culprits;
    } else if (!explained || !finding.may_only_follow()) {
      attach_sources(finding);
      report.findings.push_back(std::move(finding));
    }
  }
  sort_findings(report.findings);
  return report;
}

bool RunReport::has_error() const {
  return std::ranges::count(findings, Severity::kError, &Finding::severity) != 0;
}

std::string RunReport::text(bool colour) const {
  std::string text;
  for (const Finding& finding : findings) {
    text += render(finding, colour) + (finding.cleared_after != 0 ? render_cleared(finding) : "") + "\n";
  }
  const Roster roster(job);
  const std::vector<const Process*> ranks = ranks_of(job);
  Lines lines = {
      {fmt::format("{}: {}, {}", run, findings.empty() ? "no findings" : counted(findings.size(), "finding"),
                   counted(ranks.size(), "rank") + " observed")}};
  int world_size = 0;
  for (const Process* process : ranks) {
    append(lines, rank_lines(roster, *process));
    if (process->identity.role == Role::kRank)
      world_size = std::max(world_size, process->identity.world_size);
  }
  std::vector<int> unobserved;
  for (int rank = 0; rank < world_size; ++rank) {
    if (std::ranges::count(ranks, rank, &Process::rank) == 0) unobserved.push_back(rank);
  }
  if (!unobserved.empty()) append(lines, {{}, {ranks_text(unobserved) + " not observed", true}});
  return text + render_lines(lines, colour);
}

std::string RunReport::json() const {
  constexpr int kJsonFormat = 1;
  const Roster roster(job);
  Value::List ranks;
  for (const Process* process : ranks_of(job)) ranks.push_back(rank_value(roster, *process));
  Value::List found;
  for (const Finding& finding : findings) found.push_back(finding_value(finding));
  Value::List files;
  for (const SkippedFile& file : skipped)
    files.emplace_back(Value::Object{{"file", file.name}, {"problem", file.problem}});
  return to_json(Value::Object{
      {"format", kJsonFormat}, {"run", run}, {"ranks", ranks}, {"findings", found}, {"skipped", files}});
}

}  // namespace guard
