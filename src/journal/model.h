// The parameters of the latest model that DDP wrapped. Stored on disk as it is.
#pragma once

#include "journal/events.h"

namespace guard {

struct Model {
  uint64_t serial;
};

}  // namespace guard
