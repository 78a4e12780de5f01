// Sees one stall through: asks the awaited ranks what they are doing, warns once, and says when it clears.
#pragma once

#include <deque>
#include <optional>

#include "checks/finding.h"
#include "journal/snapshot.h"

namespace guard {

class StallWatch {
 public:
  // `stall` is what the checks find in `job` now, if anything.
  void update(const Job& job, Finding* stall);

  bool awaits_answers() const { return asked_at_ != 0; }
  bool is_open() const { return open_.has_value(); }

 private:
  void close_if_cleared(const Job& job);

  Nanos asked_at_ = 0;
  std::optional<Finding> open_;  // printed by this process, and not yet cleared
  std::deque<Finding> cleared_;
};

}  // namespace guard
