#include "cluster/mirror.h"

#include <fmt/format.h>

#include <stdexcept>

#include "cluster/excerpt.h"
#include "journal/files.h"
#include "journal/old_runs.h"
#include "journal/reader.h"
#include "journal/run_directory.h"
#include "journal/suppression_files.h"

namespace guard {

void mirror_run(const std::string& run, const std::string& shared_directory) {
  if (run.empty() || shared_directory.empty()) return;
  std::string copy;
  try {
    const std::string root = prepare_directory(shared_directory);
    copy = root + run.substr(run.rfind('/'));
    if (copy == run) return;
    remove_old_runs(root);
    prepare_directory(copy);
  } catch (const std::runtime_error&) {
    return;
  }
  for (const std::string& name : list_directory(run)) {
    if (!name.ends_with(kFindingSuffix) && !name.ends_with(kBulletinSuffix) && !is_suppression_file(name))
      continue;
    if (const auto content = read_file(fmt::format("{}/{}", run, name)))
      replace_file(fmt::format("{}/{}", copy, name), *content);
  }
  Bulletin own = take_bulletin(run);
  own.time = own.taken;
  own.clock_error = 0;
  save_bulletin(copy, own);
}

}  // namespace guard
