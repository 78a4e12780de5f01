#include <fmt/format.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>

#include "journal/options.h"
#include "journal/run_directory.h"
#include "report/command/commands.h"

namespace guard {
namespace {

// Only the library, inside the user's own Python, can tell what it would hook there.
constexpr const char* kProbe = R"probe(
import ctypes, sys
print("python   %s (%s)" % (sys.executable, sys.version.split()[0]))
try:
    import torch
except Exception as error:
    print("guard: this Python cannot import torch: %s" % error, file=sys.stderr)
    sys.exit(2)
print("torch    %s (%s)" % (torch.__version__, torch.__path__[0]), flush=True)
try:
    diagnose = ctypes.PyDLL(None).guard_diagnose
except AttributeError:
    print("guard: LD_PRELOAD has no effect on this Python", file=sys.stderr)
    sys.exit(2)
sys.exit(diagnose())
)probe";

bool describe_settings() {
  const Options options = parse_options(environ);
  bool healthy = options.complaints.empty();
  fmt::print("library  {}\n", library_path());
  try {
    fmt::print("runs     {}\n", prepare_root(options.directory));
  } catch (const std::runtime_error& error) {
    fmt::print("problem  {}\n", error.what());
    healthy = false;
  }
  for (const std::string& complaint : options.complaints) fmt::print("problem  {}\n", complaint);
  if (options.mode == Mode::kOff) fmt::print("problem  GUARD_MODE=off turns every check off\n");
  return healthy && options.mode != Mode::kOff;
}

}  // namespace

int doctor_command(const std::string& python) {
  const bool healthy = describe_settings();
  if (fflush(stdout) != 0) return 2;
  preload_library();
  // The probe is not a job, and must not leave a run that hides the user's latest.
  setenv("GUARD_MODE", "off", 1);
  const auto arguments = std::to_array<const char*>({python.c_str(), "-c", kProbe, nullptr});
  pid_t child = 0;
  if (const int error = posix_spawnp(&child, python.c_str(), nullptr, nullptr,
                                     const_cast<char**>(arguments.data()), environ)) {
    throw std::runtime_error(fmt::format("cannot run {}: {}", python, strerror(error)));
  }
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  if (!WIFEXITED(status))
    throw std::runtime_error(fmt::format("{} died of signal {}", python, WTERMSIG(status)));
  return std::max(std::min(WEXITSTATUS(status), 2), healthy ? 0 : 1);
}

}  // namespace guard
