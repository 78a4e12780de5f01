#include "interpose/hook.h"

#include <cstdio>
#include <cstdlib>

#include "process/symbols.h"

// The linker gathers the rows and defines these.
extern "C" [[gnu::visibility("hidden")]] guard::Hook first_hook[] __asm__("__start_guard_hooks");
extern "C" [[gnu::visibility("hidden")]] guard::Hook end_of_hooks[] __asm__("__stop_guard_hooks");

namespace guard {

std::span<Hook> all_hooks() { return {first_hook, end_of_hooks}; }

// Without libguard the loader would have refused to start the caller, for the same missing symbol.
void* Hook::find_original() {
  void* address = find_symbol(symbol);
  if (address == nullptr) {
    (void)fprintf(stderr, "libguard: undefined symbol: %s\n", symbol);
    abort();
  }
  original.store(address, std::memory_order_relaxed);
  return address;
}

}  // namespace guard
