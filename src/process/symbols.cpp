#include "process/symbols.h"

#include <dlfcn.h>
#include <link.h>

#include <string>
#include <vector>

namespace guard {
namespace {

// Forwarding to a hook, in this copy of libguard or in another, could loop for ever.
bool is_in_libguard(void* address) {
  Dl_info info{};
  Dl_info own{};
  if (dladdr(address, &info) == 0 || dladdr(reinterpret_cast<void*>(&is_in_libguard), &own) == 0)
    return false;
  return info.dli_fbase == own.dli_fbase || std::string_view(info.dli_fname).ends_with("libguard.so");
}

void* find_in(const char* library, const char* name) {
  void* handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr) return nullptr;
  void* address = dlsym(handle, name);
  dlclose(handle);
  return address != nullptr && !is_in_libguard(address) ? address : nullptr;
}

std::vector<std::string> loaded_libraries() {
  std::vector<std::string> paths;
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t /*size*/, void* list) {
        if (info->dlpi_name[0] != '\0')
          static_cast<std::vector<std::string>*>(list)->emplace_back(info->dlpi_name);
        return 0;
      },
      &paths);
  return paths;
}

void* search(const char* name) {
  // Another preloaded tool that wraps the same function comes first, and keeps working.
  if (void* next = dlsym(RTLD_NEXT, name)) return next;
  // Python loads PyTorch with RTLD_LOCAL, which hides it from RTLD_NEXT.
  if (void* address = find_in("libtorch_cpu.so", name)) return address;
  // RTLD_NEXT also skips the executable, which is where a static Python has its functions.
  if (void* address = dlsym(RTLD_DEFAULT, name); address != nullptr && !is_in_libguard(address))
    return address;
  for (const std::string& path : loaded_libraries()) {
    if (void* address = find_in(path.c_str(), name)) return address;
  }
  return nullptr;
}

}  // namespace

void* find_symbol(const char* name) {
  void* address = search(name);
  dlerror();  // a failed search must not show up in the program's next dlerror()
  return address;
}

}  // namespace guard
