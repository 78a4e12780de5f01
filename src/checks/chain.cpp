#include "checks/chain.h"

#include <algorithm>
#include <set>

#include "checks/threads.h"
#include "checks/unreachable.h"

namespace guard {

Chain follow(const Roster& roster, const Wait& first, const std::vector<const Wait*>& links,
             bool follows_all) {
  std::multimap<const Process*, const Wait*> links_of;
  std::set<const Wait*> reached;
  std::vector<const Wait*> to_visit;
  const auto reach = [&](const Wait* wait) {
    if (reached.insert(wait).second) to_visit.push_back(wait);
  };
  reach(&first);
  for (const Wait* wait : links) {
    links_of.emplace(wait->process, wait);
    if (follows_all || wait->view == first.view || wait->need.processes == first.need.processes) reach(wait);
  }

  std::set<const void*> lists_seen;
  std::set<const Process*> awaited;
  std::set<int> unobserved;
  std::vector<const GroupView*> partly_seen;
  while (!to_visit.empty()) {
    const Wait& wait = *to_visit.back();
    to_visit.pop_back();
    const Need& need = wait.need;
    if (!need.unobserved.empty()) partly_seen.push_back(wait.view);
    if (lists_seen.insert(need.unobserved.data()).second)
      unobserved.insert(need.unobserved.begin(), need.unobserved.end());
    if (!lists_seen.insert(need.processes.data()).second) continue;
    for (const Process* process : need.processes) {
      auto [link, end] = links_of.equal_range(process);
      if (link == end) awaited.insert(process);
      for (; link != end; ++link) reach(link->second);
    }
  }
  // A cycle that is not a proved deadlock hangs on the threads that could still open it.
  if (awaited.empty() && unobserved.empty() && !first.need.is_met()) {
    for (const Wait* wait : reached) {
      if (has_free_thread(*wait->process)) awaited.insert(wait->process);
    }
  }
  return {&first,
          {reached.begin(), reached.end()},
          {awaited.begin(), awaited.end()},
          {unobserved.begin(), unobserved.end()},
          unreachable_in(roster, std::move(partly_seen))};
}

}  // namespace guard
