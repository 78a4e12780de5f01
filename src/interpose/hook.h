// How a function of PyTorch is interposed.
//
// To add a hook: write GUARD_HOOK with the mangled name from `nm -D libtorch_cpu.so`, then its body, which
// forwards with GUARD_REAL. That one row exports the symbol, finds the original, and lists it in `guard
// doctor`. A member function takes its object first. A class passed by value arrives as a pointer, unless it
// is trivially copyable. A class returned by value is `Returned`.
#pragma once

#include <atomic>
#include <span>
#include <type_traits>
#include <utility>

#include "monitor/lifecycle.h"

namespace guard {

struct Hook {
  const char* area;
  const char* label;
  const char* symbol;
  std::atomic<void*> original;

  void* find_original();
};

std::span<Hook> all_hooks();

// A PyTorch without CUDA has none of the functions of these areas.
constexpr const char* kGpuArea = "gpu kernels";
constexpr const char* kNcclArea = "nccl groups";

// The caller provides the storage for such a result, so its true size does not matter as long as it is never
// moved. The constructor has no definition: a move would fail to link.
struct Returned {
  Returned(Returned&& other) noexcept;
  ~Returned() {}  // NOLINT(modernize-use-equals-default): a trivial one would return it in a register
};

template <class Function>
Function* original_of(Hook& hook) {
  void* address = hook.original.load(std::memory_order_relaxed);
  return reinterpret_cast<Function*>(address != nullptr ? address : hook.find_original());
}

#define GUARD_HOOK(area, name, symbol, Result, ...)                                                          \
  [[gnu::used, gnu::section("guard_hooks"), gnu::aligned(8)]] constinit Hook name##_row = {area, #name,      \
                                                                                           symbol, nullptr}; \
  [[gnu::visibility("default")]] Result name##_hook(__VA_ARGS__) __asm__(symbol);                            \
  Result name##_hook(__VA_ARGS__)

#define GUARD_REAL(name) original_of<decltype(name##_hook)>(name##_row)

// Calls `handler` if it is destroyed before it is disarmed, which is to say by an exception. PyTorch's
// exceptions belong to another copy of the C++ runtime, so they must be neither caught nor counted here.
template <class Handler>
class OnThrow {
 public:
  explicit OnThrow(Handler handler) : handler_(handler) {}
  ~OnThrow() {
    if (armed_) handler_();
  }
  OnThrow(const OnThrow&) = delete;
  OnThrow& operator=(const OnThrow&) = delete;
  void disarm() { armed_ = false; }

 private:
  Handler handler_;
  bool armed_ = true;
};

template <class Run, class Handler>
requires std::is_void_v<std::invoke_result_t<Run>>
void run_watched(Run run, Handler on_throw) {
  OnThrow watch(on_throw);
  run();
  watch.disarm();
}

template <class Run, class Handler>
requires(!std::is_void_v<std::invoke_result_t<Run>>) std::invoke_result_t<Run> run_watched(Run run,
                                                                                           Handler on_throw) {
  OnThrow watch(on_throw);
  std::invoke_result_t<Run> result = run();
  watch.disarm();
  return result;
}

// Makes a value the thread's current one for the length of a call.
template <class T>
class Current {
 public:
  Current(T*& slot, T* value) : slot_(slot), outer_(slot) { slot = value; }
  ~Current() { slot_ = outer_; }
  Current(const Current&) = delete;
  Current& operator=(const Current&) = delete;

 private:
  T*& slot_;
  T* outer_;
};

}  // namespace guard
