// Records each call, and compares it with its peers' before it runs. Of two ranks that disagree, the later
// always sees the earlier, so nobody has to wait.
#pragma once

#include <span>

#include "monitor/groups.h"

namespace guard {

// Completes and writes `call`, whose operation, tensor and number are set. Raises PyTorch's error if the call
// must not run. `splits` are an all-to-all's, in elements.
void admit_call(LiveGroup& group, Call& call, std::span<const int64_t> splits = {});

// One backward pass, with any that run inside it.
class BackwardScope {
 public:
  BackwardScope();
  ~BackwardScope();
  BackwardScope(const BackwardScope&) = delete;
  BackwardScope& operator=(const BackwardScope&) = delete;

 private:
  bool outermost_;
};

}  // namespace guard
