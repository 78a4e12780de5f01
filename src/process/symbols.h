// Finds functions of PyTorch, Python and libc at run time. libguard links to neither of the first two.
#pragma once

#include <atomic>

namespace guard {

// The definition that the program would use without libguard, or null. Never one of libguard's own.
void* find_symbol(const char* name);

// Looked up on first use. A miss is remembered, so ask only once the library is loaded.
template <class Type>
class Import {
 public:
  explicit constexpr Import(const char* name) : name_(name) {}

  Type* get() {
    if (!searched_.load(std::memory_order_acquire)) [[unlikely]] {
      address_.store(find_symbol(name_), std::memory_order_relaxed);
      searched_.store(true, std::memory_order_release);
    }
    return reinterpret_cast<Type*>(address_.load(std::memory_order_relaxed));
  }
  explicit operator bool() { return get() != nullptr; }
  template <class... Arguments>
  decltype(auto) operator()(Arguments&&... arguments) {
    return get()(static_cast<Arguments&&>(arguments)...);
  }

 private:
  const char* name_;
  std::atomic<void*> address_ = nullptr;
  std::atomic<bool> searched_ = false;
};

}  // namespace guard
