// Functions that a program looks up by name, as ctypes, vLLM and Triton do, which preloading alone misses.
#include <dlfcn.h>

#include "interpose/vendor_hook.h"
#include "process/symbols.h"

namespace guard {
namespace {

Lookup* next_dlsym() {
  static constinit std::atomic<Lookup*> next = nullptr;
  if (next.load(std::memory_order_relaxed) == nullptr)
    next = reinterpret_cast<Lookup*>(loader_dlsym()(RTLD_NEXT, "dlsym"));
  return next.load(std::memory_order_relaxed);
}

void* look_up_hooked(void* handle, const char* name) {
  return find_vendor_hook(name)->stub_for(next_dlsym()(handle, name));
}

// The driver picks a function by name, version and flags. Its choice is replaced only if it is the very
// function that a launch hook was written for.
template <class... Rest>
int look_up_in_driver(const Real<const char*, void**, Rest...>& real, const char* name, void** found,
                      Rest... rest) {
  const int result = real(name, found, rest...);
  if (result != 0 || found == nullptr || *found == nullptr) return result;
  if (const std::string_view base = name; !base.starts_with("cuLaunch") && base != "cuGraphLaunch")
    return result;
  for (VendorHook& hook : all_vendor_hooks()) {
    if (std::string_view(hook.symbol).starts_with(name) &&
        find_in_library("libcuda.so.1", hook.symbol) == *found) {
      *found = hook.stub_for(*found);
      break;
    }
  }
  return result;
}

}  // namespace

// RTLD_NEXT, and RTLD_DEFAULT beyond the global scope, depend on who is asking. Such lookups are passed on by
// a jump, so that the loader still sees the program as the caller.
extern "C" [[gnu::used]] Lookup* guard_choose_lookup(void* handle, const char* name) {
  if (handle == RTLD_NEXT || name == nullptr || find_vendor_hook(name) == nullptr) return next_dlsym();
  return handle == RTLD_DEFAULT && loader_dlsym()(handle, name) == nullptr ? next_dlsym() : look_up_hooked;
}

__asm__(R"(
  .pushsection .text
  .globl dlsym
  .type dlsym, @function
dlsym:
  .cfi_startproc
  endbr64
  subq $24, %rsp
  .cfi_adjust_cfa_offset 24
  movq %rdi, (%rsp)
  movq %rsi, 8(%rsp)
  call guard_choose_lookup
  movq (%rsp), %rdi
  movq 8(%rsp), %rsi
  addq $24, %rsp
  .cfi_adjust_cfa_offset -24
  jmp *%rax
  .cfi_endproc
  .size dlsym, .-dlsym
  .popsection
)");

GUARD_VENDOR_HOOK(kDriver, cuGetProcAddress, look_up_in_driver<int, uint64_t>);
GUARD_VENDOR_HOOK(kDriver, cuGetProcAddress_v2, look_up_in_driver<int, uint64_t, void*>);
GUARD_VENDOR_HOOK(kRuntime, cudaGetDriverEntryPoint, look_up_in_driver<uint64_t, void*>);
GUARD_VENDOR_HOOK(kRuntime, cudaGetDriverEntryPointByVersion, look_up_in_driver<unsigned, uint64_t, void*>);

}  // namespace guard
