// The exception that the calling thread's Python code is cleaning up after, in an except or finally block.
#pragma once

#include "journal/events.h"

namespace guard {

// A site named "Type: message", or zero if there is none. It needs no GIL.
StackId record_handled_exception();

}  // namespace guard
