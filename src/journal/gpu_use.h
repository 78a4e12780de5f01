// The GPUs that a process was given, and those that it used. Stored on disk as it is.
#pragma once

#include "journal/events.h"

namespace guard {

struct GpuUse {
  uint64_t serial;
};

}  // namespace guard
