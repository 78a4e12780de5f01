#include "process/kernel_names.h"

#include <cxxabi.h>

#include <cstdlib>
#include <memory>

namespace guard {

std::string readable_kernel_name(const char* symbol) {
  if (symbol == nullptr || *symbol == '\0') return "an unnamed kernel";
  const std::unique_ptr<char, void (*)(void*)> plain(
      std::string_view(symbol).starts_with("_Z") ? abi::__cxa_demangle(symbol, nullptr, nullptr, nullptr)
                                                 : nullptr,
      free);
  std::string name = plain ? plain.get() : symbol;
  for (const std::string_view noise : {"(anonymous namespace)::", "at::native::", "c10::", "std::"}) {
    for (size_t at = 0; (at = name.find(noise, at)) != std::string::npos;) name.erase(at, noise.size());
  }
  if (name.starts_with("void ")) name.erase(0, sizeof "void");
  int depth = 0;
  for (size_t at = name.size(); name.ends_with(')') && at-- > 0;) {
    depth += name[at] == ')' ? 1 : name[at] == '(' ? -1 : 0;
    if (depth != 0) continue;
    name.resize(at);
    break;
  }
  constexpr size_t kLongest = 160;
  return name.size() > kLongest ? name.substr(0, kLongest - 3) + "..." : name;
}

}  // namespace guard
