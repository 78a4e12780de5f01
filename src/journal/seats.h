// What the program passed when it made its latest groups. Stored on disk as it is.
#pragma once

#include "journal/events.h"

namespace guard {

struct Seats {
  uint64_t serial;
};

}  // namespace guard
