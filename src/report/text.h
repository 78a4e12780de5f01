// Findings as people read them.
#pragma once

#include "checks/finding.h"

namespace guard {

// Reads the program's lines now, so that a saved finding still shows them after the program is edited.
void attach_sources(Finding& finding);

// `run` is the directory for the closing "more:" line, which is left out if it is empty.
std::string render(const Finding& finding, bool colour, const std::string& run = {});
std::string render_cleared(const Finding& stall);
std::string render_lines(const Lines& lines, bool colour);

}  // namespace guard
