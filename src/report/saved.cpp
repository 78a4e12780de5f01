#include "report/saved.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include "journal/files.h"
#include "journal/hash.h"
#include "journal/suppression_files.h"
#include "journal/system.h"
#include "journal/trust.h"
#include "report/json.h"

namespace guard {
namespace {

std::string suffix_of(const Finding& finding) {
  if (finding.suppressed_by.empty()) return std::string(kFindingSuffix);
  return fmt::format("-{:016x}{}", hash_of(std::string_view(finding.suppressed_by)), kSuppressedSuffix);
}

std::string path_of(const std::string& run, const Finding& finding) {
  return fmt::format("{}/{}-{:016x}{}", run, finding.check, finding.key, suffix_of(finding));
}

std::vector<Finding> load_with_suffix(const std::string& run, std::string_view suffix,
                                      std::vector<SkippedFile>* skipped) {
  std::vector<Finding> findings;
  for (const std::string& name : list_directory(run)) {
    if (!name.ends_with(suffix)) continue;
    try {
      findings.push_back(deserialise(read_evidence(fmt::format("{}/{}", run, name))));
    } catch (const std::runtime_error& error) {
      if (skipped != nullptr) skipped->push_back({name, error.what()});
    }
  }
  return findings;
}

// A finding gets its real name only once it is whole. Returns an empty path on failure.
std::string write_draft(const std::string& run, const Finding& finding) {
  std::string path = fmt::format("{}.{}.partial", path_of(run, finding), unique_number());
  const std::string text = serialise(finding);
  const int descriptor = open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, 0600);
  if (descriptor < 0) return "";
  const bool written = write_all(descriptor, text);
  close(descriptor);
  if (written) return path;
  unlink(path.c_str());
  return "";
}

}  // namespace

bool claim_finding(const std::string& run, const Finding& finding) {
  if (run.empty()) return true;
  const std::string draft = write_draft(run, finding);
  if (draft.empty()) return !is_saved(run, finding);
  const bool taken = link(draft.c_str(), path_of(run, finding).c_str()) != 0 && errno == EEXIST;
  unlink(draft.c_str());
  return !taken;
}

void replace_finding(const std::string& run, const Finding& finding) {
  if (!run.empty()) replace_file(path_of(run, finding), serialise(finding));
}

void remove_finding(const std::string& run, const Finding& finding) { unlink(path_of(run, finding).c_str()); }

bool is_saved(const std::string& run, const Finding& finding) {
  return access(path_of(run, finding).c_str(), F_OK) == 0;
}

bool has_saved_error(const std::string& run) {
  return std::ranges::count(load_findings(run), Severity::kError, &Finding::severity) != 0;
}

bool is_news(const std::string& run, const Finding& finding) {
  return run.empty() || (!is_saved(run, finding) && !(finding.may_only_follow() && has_saved_error(run)));
}

std::vector<Finding> load_findings(const std::string& run, std::vector<SkippedFile>* skipped) {
  return load_with_suffix(run, kFindingSuffix, skipped);
}

bool keep_suppressed(const std::string& run, const Finding& finding) {
  // The rank may yet turn out to have left in order.
  if (run.empty() || (finding.provisional && finding.check == check::kRankLost)) return false;
  if (is_saved(run, finding)) {
    if (!finding.provisional) replace_finding(run, finding);
    return false;
  }
  const std::string suffix = suffix_of(finding);
  const size_t kept = std::ranges::count_if(list_directory(run),
                                            [&](const std::string& name) { return name.ends_with(suffix); });
  return kept < kMostSuppressedKept && replace_file(path_of(run, finding), serialise(finding));
}

std::vector<Finding> load_suppressed_findings(const std::string& run, std::vector<SkippedFile>* skipped) {
  return load_with_suffix(run, kSuppressedSuffix, skipped);
}

}  // namespace guard
