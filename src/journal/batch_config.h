// The batch sizes that DeepSpeed rejected. Stored on disk as it is.
#pragma once

#include "journal/events.h"

namespace guard {

struct BatchConfig {
  uint64_t serial;
};

}  // namespace guard
