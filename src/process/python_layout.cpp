#include "process/python_layout.h"

#include <charconv>
#include <string_view>

#include "process/symbols.h"

namespace guard {
namespace {

const PythonLayout* detect_layout() {
  Import<const char*()> get_version("Py_GetVersion");
  if (!get_version) return nullptr;
  const std::string_view version = get_version();
  // These builds have larger object headers.
  if (!version.starts_with("3.") || version.find("free-threading") != std::string_view::npos ||
      find_symbol("_Py_ForgetReference") != nullptr) {
    return nullptr;
  }
  int minor = 0;
  std::from_chars(version.data() + 2, version.data() + version.size(), minor);
  for (const PythonLayout& layout : kPythonLayouts) {
    if (layout.minor == minor) return &layout;
  }
  return nullptr;
}

}  // namespace

const PythonLayout* python_layout() {
  static const PythonLayout* const layout = detect_layout();
  return layout;
}

}  // namespace guard
