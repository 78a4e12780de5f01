#pragma once

#include <cublas_api.h>

#include "device/context.h"
#include "device/kernels.h"

namespace standin {

inline Module blas_module;

inline cublasStatus_t launch_blas(Kernel& kernel, cudaStream_t stream) {
  Status status = prepare_implicitly(Needs::context);
  if (status == cudaSuccess) status = load_kernel(kernel, cudaSuccess);
  if (status == cudaSuccess) status = launch_privately(kernel, {.block = 128, .stream = stream});
  return status == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}

template <class Object>
cublasStatus_t create(Object** object) {
  *object = new Object{};
  return CUBLAS_STATUS_SUCCESS;
}

template <class Object>
cublasStatus_t destroy(Object* object) {
  delete object;
  return CUBLAS_STATUS_SUCCESS;
}

}  // namespace standin
