#include "journal/family.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>

#include "journal/reader.h"
#include "journal/system.h"

namespace guard {
namespace {

void touch(const std::string& path) {
  const int descriptor = open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
  if (descriptor >= 0) close(descriptor);
}

bool exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

}  // namespace

void mark_as_notebook(const std::string& run) { touch(fmt::format("{}/{}", run, kNotebookName)); }

bool is_notebook(const std::string& run) { return exists(fmt::format("{}/{}", run, kNotebookName)); }

void note_child_run(const std::string& parent, const std::string& child) {
  touch(fmt::format("{}/{}{}", parent, child.substr(child.rfind('/') + 1), kChildSuffix));
}

std::vector<std::string> run_and_offspring(const std::string& run) {
  if (!exists(run)) return {};
  const std::string root = run.substr(0, run.rfind('/') + 1);
  std::vector<std::string> runs = {run};
  for (size_t next = 0; next < runs.size(); ++next) {
    for (const std::string& name : list_directory(runs[next])) {
      if (!name.starts_with(kRunPrefix) || !name.ends_with(kChildSuffix)) continue;
      const std::string child = root + name.substr(0, name.size() - kChildSuffix.size());
      if (exists(child) && std::ranges::count(runs, child) == 0) runs.push_back(child);
    }
  }
  std::ranges::sort(runs);
  return runs;
}

}  // namespace guard
