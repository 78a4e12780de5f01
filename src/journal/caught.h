// The latest exception that the program caught in the middle of a step. Stored on disk as it is.
#pragma once

#include "journal/events.h"

namespace guard {

struct Caught {
  uint64_t serial;
};

}  // namespace guard
