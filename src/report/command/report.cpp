#include <fmt/format.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>

#include "journal/options.h"
#include "journal/system.h"
#include "report/command/commands.h"
#include "report/run_report.h"

namespace guard {
namespace {

std::string choose_run(const std::string& given, const Options& options) {
  const std::string& path = given.empty() ? options.directory : given;
  if (const auto runs = list_runs(path); !runs.empty()) return runs.front();
  if (given.empty()) {
    throw std::runtime_error(
        fmt::format("no run is recorded in {}; set GUARD_DIR as it was for the job", path));
  }
  if (access(path.c_str(), R_OK) != 0)
    throw std::runtime_error(fmt::format("cannot read {}: {}", path, strerror(errno)));
  if (!std::filesystem::is_directory(path)) {
    throw std::runtime_error(fmt::format("{} is not a directory; give the directory of a run", path));
  }
  return path;
}

}  // namespace

int report_command(const std::string& run, bool json) {
  const Options options = parse_options(environ);
  for (const std::string& complaint : options.complaints)
    fmt::print(stderr, "guard: warning: {}\n", complaint);
  const RunReport report = read_run(choose_run(run, options));
  for (const SkippedFile& file : report.skipped) {
    fmt::print(stderr, "guard: warning: skipped {}: {}\n", file.name, file.problem);
  }
  if (report.job.processes.empty() && report.findings.empty()) {
    throw std::runtime_error(fmt::format("{} holds no journal that can be read", report.run));
  }
  const bool colour = options.colour_allowed && isatty(STDOUT_FILENO) != 0;
  if (!write_all(STDOUT_FILENO, json ? report.json() : report.text(colour))) {
    throw std::runtime_error(fmt::format("cannot write the report: {}", strerror(errno)));
  }
  return report.has_error() ? 1 : 0;
}

int options_command() {
  fmt::print(
      "# Options\n\nSet these in the job's environment. A mistyped name or value gets one warning.\n\n");
  fmt::print("| Variable | Values | Default | Meaning |\n|---|---|---|---|\n");
  for (const OptionRow& row : option_table()) {
    fmt::print("| `{}` | {} | `{}` | {} |\n", row.name, row.values, row.fallback, row.meaning);
  }
  fmt::print("\nReports use colour only on a terminal, and never if `NO_COLOR` is set.\n");
  return 0;
}

}  // namespace guard
