#include "process/id_builtin.h"

#include <cstring>
#include <utility>

#include "process/python_layout.h"
#include "process/python_objects.h"
#include "process/symbols.h"

namespace guard {
namespace {

using VectorCall = void*(void* callable, void* const* arguments, size_t count, void* keywords);

constinit Import<int(const char*, const char*, ...)> raise_audit_event("PySys_Audit");
constinit Import<int()> refuse_argument("PyErr_BadArgument");
constinit Import<void*(void*)> number_from_address("PyLong_FromVoidPtr");
constinit Import<void*> builtin_type("PyCFunction_Type");

constinit std::atomic<bool> is_id_audited = false;
constinit VectorCall* call_audited_id = nullptr;

// Python builds an event's arguments only for a hook. These cannot be built, so no hook sees the event.
bool has_audit_hook() {
  void* (*const fail)(void*) = [](void* /*unused*/) -> void* {
    refuse_argument();
    return nullptr;
  };
  if (raise_audit_event("libguard.probe", "O&", fail, nullptr) == 0) return false;
  python::own(nullptr);
  return true;
}

void* call_id(void* callable, void* const* arguments, size_t count, void* keywords) {
  constexpr size_t kCountBits = SIZE_MAX >> 1;  // the highest is PY_VECTORCALL_ARGUMENTS_OFFSET
  if (is_id_audited.load(std::memory_order_relaxed) || (count & kCountBits) != 1 || keywords != nullptr)
    return call_audited_id(callable, arguments, count, keywords);
  return number_from_address.found()(arguments[0]);
}

}  // namespace

// The definition keeps its C function, since hash(id) is made of that and sets may already hold id. The
// interpreter would call the function directly, were the flags exactly METH_O.
void spare_id_the_audit() {
  constexpr int kTakesOne = 0x8;   // METH_O
  constexpr int kCoexists = 0x40;  // METH_COEXIST, which means nothing outside a class
  if (python_layout() == nullptr || !raise_audit_event || !refuse_argument || !number_from_address ||
      has_audit_hook())
    return;
  const python::Reference id = python::attribute(python::imported("builtins").get(), "id");
  auto* const object = static_cast<char*>(id.get());
  if (!id || *reinterpret_cast<void***>(object + PythonLayout::kObjectType) != builtin_type.get()) return;
  auto* definition = *reinterpret_cast<python::MethodDefinition**>(object + PythonLayout::kBuiltinDefinition);
  if (definition->flags != kTakesOne || strcmp(definition->name, "id") != 0) return;

  definition->flags |= kCoexists;
  call_audited_id =
      std::exchange(*reinterpret_cast<VectorCall**>(object + PythonLayout::kBuiltinCall), call_id);
}

void audit_id_again() { is_id_audited = true; }

}  // namespace guard
