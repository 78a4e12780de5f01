// What a rank's steps were made of. Stored on disk as it is.
#pragma once

#include "journal/events.h"

namespace guard {

struct Training {
  uint64_t serial;
};

}  // namespace guard
