#include "interpose/kernel.h"

#include "monitor/faults.h"
#include "monitor/membership.h"
#include "process/python_stack.h"

namespace guard {
namespace {

constinit thread_local const Operation* open_operation = nullptr;

// Kernels call one another, and only the outermost has the program's own arguments.
constinit thread_local bool in_kernel = false;

}  // namespace

const Operation*& current_operation() { return open_operation; }

KernelScope::KernelScope(const char* name, FaultRole role) : name_(name), role_(role) {
  if (in_kernel || !is_on_guard()) return;
  if (open_operation != nullptr && open_operation->role == role) name_ = open_operation->name;
  record_unless_helper();
  site_ = count_site(name_, Importance::kOptional);
  watching_ = in_kernel = true;
}

KernelScope::~KernelScope() {
  if (watching_) in_kernel = false;
}

void KernelScope::record(Fault fault) const {
  if (fault.role == FaultRole::kIndex) fault.role = role_;
  if (open_operation != nullptr && open_operation->name == name_ && open_operation->indices == nullptr) {
    if (const auto passed = with_tensors(fault, *open_operation->subject);
        passed && passed->subject.numel == fault.subject.numel) {
      fault.subject = passed->subject;
      if (open_operation->other != nullptr) fault.other = describe(*open_operation->other);
      if (fault.subject.dims != 1 || passed->unflattened.present != 0)
        fault.unflattened = passed->unflattened;
    }
  }
  fault.stack = site_ != 0 ? site_ : record_own_stack();
  record_fault(fault, name_);
}

Scan with_tensors(Scan fault, const Tensor& subject, const Tensor* other, int64_t dim) {
  if (!fault) return fault;
  fault->subject = describe(subject);
  fault->dim = static_cast<int32_t>(dim);
  if (other != nullptr) fault->other = describe(*other);
  fault->unflattened = {};
  if (const Tensor* base = base_of(subject);
      base != nullptr && fault->subject.dims == 1 && is_contiguous(subject) && is_contiguous(*base)) {
    if (const TensorInfo whole = describe(*base); whole.dims > 1 && whole.numel == fault->subject.numel)
      fault->unflattened = whole;
  }
  return fault;
}

Scan examine_index(const Tensor& indexed, int64_t dim, const Tensor& index, Negatives negatives,
                   std::optional<int64_t> ignored) {
  const auto data = data_of(index);
  if (!data || !is_defined(indexed)) return std::nullopt;
  const std::span<const int64_t> sizes = sizes_of(indexed);
  // A tensor with no dimensions is indexed as if it had one of size 1.
  const int64_t dims = std::max<int64_t>(std::ssize(sizes), 1);
  if (dim < 0) dim += dims;
  if (dim < 0 || dim >= dims) return std::nullopt;
  const int64_t size = sizes.empty() ? 1 : sizes[dim];
  return with_tensors(scan_range(*data, negatives == Negatives::kRejected ? 0 : -size, size - 1, ignored),
                      index, &indexed, dim);
}

}  // namespace guard
