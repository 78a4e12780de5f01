#include "monitor/peers.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "journal/reader.h"
#include "journal/run_directory.h"
#include "journal/shared.h"
#include "journal/system.h"
#include "journal/trust.h"
#include "journal/writer.h"
#include "monitor/state.h"
#include "process/recording.h"

namespace guard {
namespace {

constinit std::map<std::string, MappedJournal>* mapped_peers = nullptr;

}  // namespace

std::vector<const Journal*> run_journals() {
  const std::lock_guard lock(state().mutex);
  std::vector<const Journal*> journals = {&own_journal()};
  const std::string& run = state().run;
  if (run.empty()) return journals;
  if (mapped_peers == nullptr) mapped_peers = new std::map<std::string, MappedJournal>;
  const std::string own_path = journal_path(run, own_journal().identity);
  for (const std::string& name : list_directory(run)) {
    const std::string path = fmt::format("{}/{}", run, name);
    if (!name.ends_with(kJournalSuffix) || path == own_path || mapped_peers->contains(path)) continue;
    if (is_usurped(run)) break;
    std::string problem;
    MappedJournal journal = map_journal(path, problem);
    // Workers come and go with every epoch, and have no part in any group.
    if (journal && (journal->identity.role == Role::kRank || journal->identity.joined != 0)) {
      mapped_peers->emplace(path, std::move(journal));
    }
  }
  for (const auto& entry : *mapped_peers) journals.push_back(entry.second.get());
  return journals;
}

void add_missing_journals(Job& job) {
  for (const Journal* journal : run_journals()) {
    const bool is_own = journal == &own_journal();
    const auto is_its_snapshot = [&](const Process& process) {
      return !process.sources && is_same_process(process.identity, journal->identity);
    };
    // A peer that has detached removed its own file.
    if (std::ranges::any_of(job.processes, is_its_snapshot) ||
        (!is_own && shared::load(journal->identity.role) != Role::kRank))
      continue;
    const Liveness liveness = is_own ? Liveness::kAlive : liveness_of_peer(*journal, current_run());
    Process process = take_snapshot(*journal);
    process.liveness = liveness;
    add_process(job, std::move(process));
  }
  put_in_order(job);
}

bool is_stopped_by_any(const std::vector<const Journal*>& journals, uint64_t group_key) {
  return std::ranges::any_of(
      journals, [&](const Journal* journal) { return has_stopped(journal->verdicts, group_key); });
}

void forget_peers() { mapped_peers = nullptr; }

}  // namespace guard
