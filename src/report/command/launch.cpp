#include <fmt/format.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>

#include "report/command/commands.h"

namespace guard {

std::string library_path() {
  const std::filesystem::path directory = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  for (const auto& candidate : {directory / "libguard.so", directory.parent_path() / "lib" / "libguard.so"}) {
    if (std::filesystem::exists(candidate)) return candidate;
  }
  throw std::runtime_error(
      fmt::format("libguard.so is not in {} or in ../lib beside it", directory.string()));
}

void preload_library() {
  std::string preload = library_path();
  if (preload.find_first_of(" :") != std::string::npos) {
    throw std::runtime_error(
        fmt::format("LD_PRELOAD cannot hold a path with a space or a colon: move {} elsewhere", preload));
  }
  const char* existing = getenv("LD_PRELOAD");
  // A second copy from another path would record every call twice.
  for (std::string_view rest = existing != nullptr ? existing : ""; !rest.empty();) {
    const std::string_view entry = rest.substr(0, rest.find_first_of(" :"));
    rest.remove_prefix(std::min(rest.size(), entry.size() + 1));
    if (!entry.empty() && std::filesystem::path(entry).filename() != "libguard.so")
      preload += fmt::format(":{}", entry);
  }
  setenv("LD_PRELOAD", preload.c_str(), 1);
}

// The command takes this process's place, so its signals and exit status are its own.
int run_command(const std::vector<std::string>& command) {
  preload_library();
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string& argument : command) arguments.push_back(const_cast<char*>(argument.c_str()));
  arguments.push_back(nullptr);
  execvp(arguments.front(), arguments.data());
  const int error = errno;
  fmt::print(stderr, "guard: cannot run {}: {}\n", command.front(), strerror(error));
  return error == ENOENT ? 127 : 126;
}

}  // namespace guard
