#include "process/except_blocks.h"

#include <new>

#include "process/memory.h"
#include "process/python_layout.h"
#include "process/python_objects.h"
#include "process/symbols.h"

namespace guard {
namespace {

using Initialiser = int(void* self, void* arguments, void* keywords);

using python::MethodDefinition;

constinit Import<void*> system_exit_type("PyExc_SystemExit");
constinit Import<void*(void*, int)> slot_of_type("PyType_GetSlot");
constinit Import<void*(MethodDefinition*, void*, void*)> new_builtin("PyCFunction_NewEx");
constinit Import<int(void*, void*)> append_to_list("PyList_Append");
constinit Import<void*(const char*, ...)> build_value("Py_BuildValue");

constinit std::atomic<ExceptBlockHandler*> except_block_handler = nullptr;
constinit Initialiser* initialise_system_exit = nullptr;

void tell_of_handled(Handling handling) {
  ExceptBlockHandler* handler = except_block_handler;
  if (handler == nullptr) return;
  const HandledException exception = HandledException::find();
  if (!exception) return;
  try {
    handler(exception, handling);
  } catch (const std::bad_alloc&) {
    // The exception goes unrecorded.
  }
}

int on_system_exit(void* self, void* arguments, void* keywords) {
  tell_of_handled(Handling::kExiting);
  return initialise_system_exit(self, arguments, keywords);
}

void* on_collection(void* /*self*/, void* /*arguments*/) {
  tell_of_handled(Handling::kCollecting);
  return build_value("");
}

// By the time that the process exits, the SystemExit and the exception behind it are freed. The type's slot
// is the one place that every way of raising it goes through, and no Python object changes.
void watch_system_exit() {
  constexpr int kInitSlot = 60;  // Py_tp_init
  void* type = *system_exit_type.get();
  auto*& slot = *reinterpret_cast<Initialiser**>(static_cast<char*>(type) + PythonLayout::kTypeInit);
  if (slot == nullptr || reinterpret_cast<void*>(slot) != slot_of_type(type, kInitSlot)) return;
  initialise_system_exit = slot;
  slot = on_system_exit;
}

void watch_collections() {
  constexpr int kTakesTuple = 1;  // METH_VARARGS
  static constinit MethodDefinition definition{"libguard", on_collection, kTakesTuple, nullptr};
  const python::Reference callbacks = python::attribute(python::imported("gc").get(), "callbacks");
  const python::Reference callback = python::own(new_builtin(&definition, nullptr, nullptr));
  if (callbacks && callback && append_to_list(callbacks.get(), callback.get()) != 0) python::own(nullptr);
}

}  // namespace

void set_except_block_handler(ExceptBlockHandler* handler) { except_block_handler = handler; }

void look_into_except_blocks() {
  if (python_layout() == nullptr || !system_exit_type || !slot_of_type || !new_builtin || !append_to_list ||
      !build_value)
    return;
  watch_system_exit();
  watch_collections();
}

void note_attribute_read(void* name) {
  if (name == nullptr) {
    python::own(nullptr);
  } else if (HandledException::find() && python::string_in(name) == "tb_frame") {
    tell_of_handled(Handling::kLogging);
  }
}

}  // namespace guard
