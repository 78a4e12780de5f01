#include "process/handled_exception.h"

#include <unistd.h>

#include <string>

#include "process/python_code.h"
#include "process/python_stack.h"
#include "process/recording.h"

namespace guard {
namespace {

std::string_view type_name(uintptr_t object) {
  return peek<const char*>(peek(object + PythonLayout::kObjectType) + PythonLayout::kTypeName);
}

// Each running generator has an entry of its own, most often an empty one.
uintptr_t find_handled(const PythonLayout& layout, uintptr_t state) {
  for (uintptr_t entry = peek(state + layout.handled); entry != 0;
       entry = peek(entry + layout.handled_before)) {
    const uintptr_t exception = peek(entry + layout.handled_value);
    if (exception != 0 && type_name(exception) != "NoneType") return exception;
  }
  return 0;
}

}  // namespace

StackId record_handled_exception() {
  const uintptr_t state = own_thread_state();
  const uintptr_t exception = state == 0 ? 0 : find_handled(*python_layout(), state);
  if (exception == 0 || type_name(exception) == "GeneratorExit" || stack_room_used() >= 50) return 0;
  // Another thread may replace the arguments, so they are read as if they were another process's.
  const Memory memory(getpid());
  const uintptr_t arguments = memory.at(exception + PythonLayout::kExceptionArguments);
  const uintptr_t first = memory.at(arguments + PythonLayout::kObjectSize) == 0
                              ? 0
                              : memory.at(arguments + python_layout()->tuple_items);
  std::string text(type_name(exception));
  if (const uintptr_t type = memory.at(first + PythonLayout::kObjectType);
      memory.at<uint32_t>(memory.at(type + PythonLayout::kTypeName)) ==
      peek<uint32_t>(reinterpret_cast<uintptr_t>("str"))) {
    std::array<char, 200> buffer{};
    const std::string_view message = read_python_string(*python_layout(), memory, first, buffer);
    text.append(": ").append(message.substr(0, message.find('\n')));
  }
  StackBuilder builder;
  builder.add("", text, 0);
  return builder.id();
}

}  // namespace guard
