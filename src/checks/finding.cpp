#include "checks/finding.h"

#include <fmt/format.h>

#include "checks/words.h"

namespace guard {

std::vector<Finding> merge_alike(std::vector<Finding> findings) {
  std::ranges::stable_sort(findings, {}, &Finding::order_time);
  std::vector<Finding> merged;
  for (Finding& finding : findings) {
    const auto same = std::ranges::find(merged, finding.key, &Finding::key);
    if (same == merged.end()) {
      merged.push_back(std::move(finding));
      continue;
    }
    add_once(same->culprits, finding.culprits.front());
    for (const uint64_t group : finding.broken_groups) add_once(same->broken_groups, group);
  }
  for (Finding& finding : merged) {
    std::ranges::sort(finding.culprits);
    if (finding.culprits.size() > 1)
      finding.lines.front().text += fmt::format(" ({} failed here)", ranks_text(finding.culprits));
  }
  return merged;
}

}  // namespace guard
