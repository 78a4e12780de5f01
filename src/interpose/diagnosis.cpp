// The part of `guard doctor` that runs inside the user's Python, after it has imported torch.
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <vector>

#include "interpose/hook.h"
#include "journal/system.h"
#include "process/native_stack.h"
#include "process/python_layout.h"
#include "process/symbols.h"
#include "process/tensor.h"

namespace guard {
namespace {

struct Area {
  std::vector<std::string_view> hooked;
  std::vector<std::string_view> missing;
};

std::string name_list(std::vector<std::string_view> names) {
  std::ranges::sort(names);
  constexpr size_t kLineWidth = 100;
  constexpr size_t kIndent = 25;
  std::string text;
  size_t column = kIndent;
  for (const std::string_view name : names) {
    if (column + name.size() >= kLineWidth) {
      text += fmt::format("\n{:{}}", "", kIndent);
      column = kIndent;
    }
    text += fmt::format(" {}", name);
    column += name.size() + 1;
  }
  return text;
}

}  // namespace

// Returns 0 if everything is hooked, and 1 if not.
extern "C" [[gnu::visibility("default")]] int guard_diagnose() {
  std::map<std::string_view, Area> areas;
  const auto note = [&](const char* area, const char* name, bool works) {
    (works ? areas[area].hooked : areas[area].missing).emplace_back(name);
  };
  for (const Hook& hook : all_hooks()) note(hook.area, hook.label, find_symbol(hook.symbol) != nullptr);
  note("evidence", "tensors", can_read_tensors());
  note("evidence", "python_stacks", python_layout() != nullptr);
  note("evidence", "native_stacks", can_unwind());

  std::string text = "\n";
  bool complete = true;
  for (const auto& [name, area] : areas) {
    if (!area.hooked.empty())
      text += fmt::format("{:<12} {:<12}{}\n", name, "hooked:", name_list(area.hooked));
    if (!area.missing.empty())
      text += fmt::format("{:<12} {:<12}{}\n", name, "NOT hooked:", name_list(area.missing));
    complete = complete && area.missing.empty();
  }
  text += "\nNot hooked in any PyTorch: NCCL and CUDA kernels. These hooks cover Gloo and CPU tensors.\n";
  if (!can_unwind()) text += "For native stacks, install libunwind8.\n";
  write_all(STDOUT_FILENO, text);
  return complete ? 0 : 1;
}

}  // namespace guard
