// Losses, embeddings and one_hot: where labels and token ids are checked.
#include <utility>

#include "interpose/kernel.h"

namespace guard {
namespace {

Scan examine_labels(const Tensor& scores, const Tensor& labels, int64_t ignore_index) {
  return examine_index(scores, sizes_of(scores).size() == 1 ? 0 : 1, labels, Negatives::kRejected,
                       ignore_index);
}

Scan examine_bags(const Tensor& table, const Tensor& indices, const Tensor& offsets) {
  if (Scan fault = examine_index(table, 0, indices)) {
    // A two-dimensional input is flattened before it gets here.
    if (fault->unflattened.present != 0 && fault->unflattened.sizes[0] == describe(offsets).numel) {
      fault->subject = std::exchange(fault->unflattened, {});
    }
    return fault;
  }
  return examine(offsets, &indices, scan_offsets, describe(indices).numel);
}

Scan examine_one_hot(const Tensor& labels, int64_t classes) {
  const auto data = data_of(labels);
  if (!data) return std::nullopt;
  // With no count given, the largest label sets it.
  Scan fault = scan_range(*data, 0, classes < 0 ? INT64_MAX : classes - 1);
  if (fault && classes < 0) fault->max = std::max<int64_t>(fault->largest, 0);
  return with_tensors(fault, labels);
}

}  // namespace

#define NATIVE "_ZN2at6native"
#define LOSS_ARGUMENTS "ERKNS_6TensorES3_RKSt8optionalIS1_El"
#define BAG_ARGUMENTS "ERKNS_6TensorES3_S3_blbRKSt8optionalIS1_Ebl"

GUARD_HOOK("labels", cross_entropy, NATIVE "25cross_entropy_loss_symint" LOSS_ARGUMENTS "N3c106SymIntEd",
           Returned, const Tensor& scores, const Tensor& labels, const void* weight, int64_t reduction,
           void* ignore_index, double smoothing) {
  const Operation operation{"cross_entropy", FaultRole::kClassLabel, &labels, &scores};
  const Current<const Operation> current(current_operation(), &operation);
  return GUARD_REAL(cross_entropy)(scores, labels, weight, reduction, ignore_index, smoothing);
}

GUARD_HOOK("labels", nll_loss, NATIVE "18nll_loss_nd_symint" LOSS_ARGUMENTS "N3c106SymIntE", Returned,
           const Tensor& scores, const Tensor& labels, const void* weight, int64_t reduction,
           void* ignore_index) {
  const Operation operation{"nll_loss", FaultRole::kClassLabel, &labels, &scores};
  const Current<const Operation> current(current_operation(),
                                         current_operation() != nullptr ? current_operation() : &operation);
  return GUARD_REAL(nll_loss)(scores, labels, weight, reduction, ignore_index);
}

GUARD_HOOK("labels", nll_loss_kernel,
           NATIVE
           "35structured_nll_loss_forward_out_cpu4implERKNS_6TensorES4_NS_17OptionalTensorRefEllS4_S4_",
           void, void* self, const Tensor& scores, const Tensor& labels, void* weight, int64_t reduction,
           int64_t ignore_index, const void* output, const void* total) {
  watch_kernel(
      "nll_loss", FaultRole::kClassLabel, [&] { return examine_labels(scores, labels, ignore_index); },
      GUARD_REAL(nll_loss_kernel), self, scores, labels, weight, reduction, ignore_index, output, total);
}

GUARD_HOOK("labels", nll_loss_spatial, NATIVE "22nll_loss2d_forward_cpu" LOSS_ARGUMENTS "l", Returned,
           const Tensor& scores, const Tensor& labels, const void* weight, int64_t reduction,
           int64_t ignore_index) {
  return watch_kernel(
      "nll_loss", FaultRole::kClassLabel, [&] { return examine_labels(scores, labels, ignore_index); },
      GUARD_REAL(nll_loss_spatial), scores, labels, weight, reduction, ignore_index);
}

GUARD_HOOK("labels", one_hot, NATIVE "7one_hotERKNS_6TensorEl", Returned, const Tensor& labels,
           int64_t classes) {
  return watch_kernel(
      "one_hot", FaultRole::kClassLabel, [&] { return examine_one_hot(labels, classes); },
      GUARD_REAL(one_hot), labels, classes);
}

GUARD_HOOK("labels", embedding, NATIVE "16embedding_symintERKNS_6TensorES3_N3c106SymIntEbb", Returned,
           const Tensor& table, const Tensor& ids, void* padding, bool scale, bool sparse) {
  const Operation operation{"embedding", FaultRole::kTokenId, &ids};
  const Current<const Operation> current(current_operation(), &operation);
  return GUARD_REAL(embedding)(table, ids, padding, scale, sparse);
}

GUARD_HOOK("labels", embedding_renorm, NATIVE "21embedding_renorm_cpu_ERNS_6TensorERKS1_dd", void*,
           const Tensor& table, const Tensor& ids, double max_norm, double norm_type) {
  return watch_kernel(
      "embedding (max_norm)", FaultRole::kTokenId, [&] { return examine_index(table, 0, ids); },
      GUARD_REAL(embedding_renorm), table, ids, max_norm, norm_type);
}

#define GUARD_BAG_HOOK(name, symbol)                                                                        \
  GUARD_HOOK("labels", name, NATIVE symbol BAG_ARGUMENTS, Returned, const Tensor& table,                    \
             const Tensor& indices, const Tensor& offsets, bool scale, int64_t mode, bool sparse,           \
             const void* weights, bool has_last_offset, int64_t padding) {                                  \
    return watch_kernel(                                                                                    \
        "embedding_bag", FaultRole::kTokenId, [&] { return examine_bags(table, indices, offsets); },        \
        GUARD_REAL(name), table, indices, offsets, scale, mode, sparse, weights, has_last_offset, padding); \
  }

GUARD_BAG_HOOK(embedding_bag, "18_embedding_bag_cpu")
GUARD_BAG_HOOK(embedding_bag_inference, "31_embedding_bag_forward_only_cpu")

}  // namespace guard
