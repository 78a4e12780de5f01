// Watches a CPU kernel that checks its own arguments. A healthy call is only counted. The arguments are read
// once PyTorch has thrown, as its exception passes by.
#pragma once

#include "interpose/hook.h"
#include "monitor/state.h"
#include "process/scan.h"

namespace guard {

// The operation that the program called, where PyTorch hands it on to another under a different name and
// shape.
struct Operation {
  const char* name;
  FaultRole role;
  const Tensor* subject;
  const Tensor* other = nullptr;
  const void* indices = nullptr;  // of x[...], which its kernel does not get
};

const Operation*& current_operation();

class KernelScope {
 public:
  KernelScope(const char* name, FaultRole role);
  ~KernelScope();
  KernelScope(const KernelScope&) = delete;
  KernelScope& operator=(const KernelScope&) = delete;

  bool is_watching() const { return watching_; }
  void record(Fault fault) const;

 private:
  const char* name_;
  FaultRole role_;
  StackId site_ = 0;
  bool watching_ = false;
};

// `examine` returns a Scan.
template <class Examine, class Function, class... Arguments>
auto watch_kernel(const char* name, FaultRole role, Examine examine, Function* real,
                  Arguments&&... arguments) {
  const KernelScope scope(name, role);
  return run_watched([&] { return real(arguments...); },
                     [&] {
                       if (!scope.is_watching()) return;
                       shielded([&] {
                         if (const Scan fault = examine()) scope.record(*fault);
                       });
                     });
}

// Adds what the tensors are to a fault found in `subject`.
Scan with_tensors(Scan fault, const Tensor& subject, const Tensor* other = nullptr, int64_t dim = -1);

template <class Scanner, class... Arguments>
Scan examine(const Tensor& subject, const Tensor* other, Scanner scanner, Arguments... arguments) {
  const auto data = data_of(subject);
  return data ? with_tensors(scanner(*data, arguments...), subject, other) : std::nullopt;
}

enum class Negatives { kRejected, kCountFromEnd };

// `index` against dimension `dim` of `indexed`.
Scan examine_index(const Tensor& indexed, int64_t dim, const Tensor& index,
                   Negatives negatives = Negatives::kRejected, std::optional<int64_t> ignored = {});

}  // namespace guard
