// The start of PyTorch, and the ways that a process ends.
#include <dlfcn.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "interpose/hook.h"
#include "monitor/last_words.h"
#include "monitor/signals.h"

namespace guard {

// `import torch` calls this early, with the GIL.
GUARD_HOOK("process", import_torch, "_ZN3c1011initLoggingEv", void) {
  GUARD_REAL(import_torch)();
  is_on_guard();
}

[[gnu::visibility("default")]] int sigaction_hook(int signal, const struct sigaction* action,
                                                  struct sigaction* previous) __asm__("sigaction");
int sigaction_hook(int signal, const struct sigaction* action, struct sigaction* previous) {
  return change_action(signal, action, previous);
}

[[gnu::visibility("default")]] sighandler_t signal_hook(int signal, sighandler_t handler) __asm__("signal");
sighandler_t signal_hook(int signal, sighandler_t handler) { return change_handler(signal, handler); }

namespace {

void (*libc_exit)(int) = nullptr;

[[gnu::constructor]] void find_libc_exit() {
  libc_exit = reinterpret_cast<void (*)(int)>(dlsym(RTLD_NEXT, "_exit"));
}

}  // namespace

// os._exit, and the end of every process that multiprocessing forks.
[[noreturn, gnu::visibility("default")]] void exit_hook(int status) __asm__("_exit");
void exit_hook(int status) {
  if (is_awake()) on_immediate_exit(status);
  if (libc_exit != nullptr) libc_exit(status);
  for (;;) syscall(SYS_exit_group, status);
}

}  // namespace guard
