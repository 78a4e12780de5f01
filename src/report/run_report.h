// Everything that is known about one run, for `guard report`.
#pragma once

#include "checks/finding.h"
#include "journal/reader.h"

namespace guard {

struct RunReport {
  std::string run;
  Job job;
  std::vector<Finding> findings;
  std::vector<SkippedFile> skipped;

  bool has_error() const;
  std::string text(bool colour) const;
  std::string json() const;
};

RunReport read_run(const std::string& run);

}  // namespace guard
