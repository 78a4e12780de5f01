// Keeps the latest argument that PyTorch rejected. The program may yet catch the error, so nothing is
// printed.
#pragma once

#include <string>
#include <string_view>

#include "journal/events.h"

namespace guard {

// `fault.stack` is set. This adds the time and the counts.
void record_fault(Fault fault, std::string_view op);

// The report, as the message of an error that libguard raises.
std::string explain_latest_fault();

// Records the bounds in the message of a check that torch.compile generated, if it is one.
void record_compiled_fault(std::string_view message, StackId stack);

// For a process that dies where it cannot run the checks and has no watchdog. Async-signal-safe.
void print_prepared_fault();
void forget_prepared_fault();

}  // namespace guard
