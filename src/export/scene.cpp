#include "export/scene.h"

#include <fmt/format.h>

#include "checks/endings.h"
#include "checks/places.h"
#include "checks/words.h"

namespace guard {
namespace {

// A suppressed mismatch is not the divergence, and must not hide a later one.
Suppressions suppressions_of(const RunReport& report) {
  Suppressions suppressions;
  for (const SuppressionTally& tally : report.suppressions) {
    if (const size_t colon = tally.line.find(':'); colon != std::string::npos)
      suppressions.push_back({tally.line.substr(0, colon), tally.line.substr(colon + 1)});
  }
  return suppressions;
}

}  // namespace

Scene::Scene(const RunReport& of) : report(of), roster(of.job), known(known_ranks(of.job)) {
  std::ranges::merge(known.observed, known.unheard, std::back_inserter(ranks), {}, &Process::rank,
                     &Process::rank);
  for (const Finding& finding : report.findings) {
    if (finding.cleared_after != 0) continue;
    if (culprits.empty() && !has_trouble) culprits = finding.culprits;
    has_trouble = has_trouble || finding.severity == Severity::kError || finding.check == check::kStall;
  }
  sort_unique(culprits);

  const std::vector<Wait> waits = find_waits(roster);
  for (const auto& [process, wait] : longest_waits(waits)) {
    if (!has_left_its_calls(*process)) waits_.emplace(process, *wait);
  }
  if (!has_trouble) return;
  Needs needs(roster);
  for (const Process* process : known.observed) {
    if (const Call* failed = fatal_call(*process); failed != nullptr && !waits_.contains(process))
      waits_.emplace(process, wait_in(needs, *process, *failed));
  }
  if (!report.has_error()) return;
  Sieve sieve(suppressions_of(report));
  for (Mismatch& mismatch : find_mismatches(roster, sieve)) {
    const GroupView* view = mismatch.view;
    mismatches_.emplace(view, std::move(mismatch));
  }
}

bool Scene::is_unheard(const Process& process) const {
  return std::ranges::binary_search(known.unheard, process.rank(), {}, &Process::rank);
}

const Wait* Scene::wait_of(const Process& process) const {
  const auto found = waits_.find(&process);
  return found == waits_.end() ? nullptr : &found->second;
}

std::string Scene::state_of(const Process& process) const {
  if (ended_at(process) != 0) return kind_of_ending(process);
  if (process.liveness == Liveness::kUnreachable) return "is unreachable";
  if (is_unheard(process)) return "was last heard from earlier";
  return process.liveness == Liveness::kAlive && wait_of(process) != nullptr ? "is waiting"
                                                                             : ending_text(process);
}

std::string Scene::doing_of(const Process& process) const {
  const bool was_killed_there = has_vanished(process) && is_culprit(process.rank());
  return wait_of(process) != nullptr && ended_at(process) != 0 && !was_killed_there ? "was waiting"
                                                                                    : state_of(process);
}

const Mismatch* Scene::mismatch_on(const GroupView* view) const {
  const auto found = mismatches_.find(view);
  return found == mismatches_.end() ? nullptr : &found->second;
}

Nanos Scene::known_until(const Process& process) const {
  if (const Nanos ended = ended_at(process); ended != 0) return ended;
  return is_unheard(process) || process.sources != nullptr ? process.last_seen() : report.job.now;
}

std::vector<std::string> describe_blind_spots(const Scene& scene) {
  std::vector<std::string> spots;
  const auto add = [&](const std::vector<int>& ranks, std::string_view what) {
    if (!ranks.empty()) spots.push_back(fmt::format("{}: {}", ranks_text(ranks), what));
  };
  std::vector<int> abridged;
  std::vector<int> overwritten;
  for (const Process* process : scene.ranks) {
    if (!process->has_all_calls) {
      abridged.push_back(process->rank());
    } else if (process->counters.calls > Journal::kCalls) {
      overwritten.push_back(process->rank());
    }
  }
  add(scene.known.missing,
      "not observed. They may have run without libguard, or on a node that was not heard.");
  add(ranks_of(scene.known.unheard), "known only from an earlier moment, and may have gone on since.");
  add(abridged, "older calls were left out, to keep a large job small.");
  add(overwritten,
      fmt::format("calls before the last {} have been overwritten.", amount_text(Journal::kCalls)));
  return spots;
}

std::string group_text(const Scene& scene, const Process& process, uint64_t key) {
  if (const GroupView* view = scene.roster.group(process, key)) return view->text();
  const Group* group = process.group(key);
  if (group == nullptr) return "a group that was not observed";
  return GroupView{group, std::vector<Member>(group->size)}.text();
}

const std::string& CallPlaces::of(const Call& call) {
  const auto [entry, is_new] = places_.try_emplace(call.stack);
  if (is_new) entry->second = place_text(process_, process_.stack(call.stack));
  return entry->second;
}

}  // namespace guard
