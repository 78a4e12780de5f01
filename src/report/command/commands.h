// The subcommands of `guard`. Each returns the exit status, or throws std::runtime_error for status 2.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace guard {

std::string library_path();
// The Python that pip installed this command into, or python3.
std::string default_python();

// Puts libguard first in this process's LD_PRELOAD, for the programs that it starts.
void preload_library();

int run_command(const std::vector<std::string>& command);
int report_command(const std::string& run, bool json);
int status_command(const std::string& run);
// Under a launcher or with `wait`, and unless `alone`, it waits for the job's other processes.
int doctor_command(const std::string& python, bool alone, std::optional<double> wait);
int options_command();

}  // namespace guard
