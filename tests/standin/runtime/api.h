// Defines cudart's entry points. A row gives the name and version that CUPTI knows, what the call needs, its
// parameters, their names, and an expression for the result.
#pragma once

#include <cuda_runtime_api.h>
#include <cupti_runtime_cbid.h>
#include <generated_cuda_runtime_api_meta.h>

#include "device/calls.h"
#include "device/context.h"
#include "device/streams.h"

namespace standin {

// The version script keeps this local, so each runtime has its own.
inline thread_local Status last_error = cudaSuccess;

inline Status prepare_runtime(Needs needs) {
  if (needs != Needs::nothing && settings().driver_version / 1000 < STANDIN_MAJOR)
    return cudaErrorInsufficientDriver;
  return prepare_implicitly(needs);
}

template <class Body>
Status serve_runtime(const Api& api, Needs needs, const Body& body) {
  Call call(api);
  Status status = prepare_runtime(needs);
  if (status == cudaSuccess) status = body();
  if (status != cudaSuccess && status != cudaErrorNotReady) last_error = status;
  return call.finish(status);
}

}  // namespace standin

#define RUNTIME_API(name, traced_as, parameters, kernel)                             \
  standin::Api {                                                                     \
    STANDIN_SONAME, #name, __builtin_return_address(0), CUPTI_CB_DOMAIN_RUNTIME_API, \
        CUPTI_RUNTIME_TRACE_CBID_##traced_as, parameters, kernel                     \
  }

#define RUNTIME_ENTRY(name, traced_as, twin, needs, kernel, parameters, names, ...)   \
  extern "C" cudaError_t name parameters {                                            \
    [[maybe_unused]] constexpr bool per_thread = twin;                                \
    const traced_as##_params traced{STANDIN_UNPACK names};                            \
    return serve_runtime(RUNTIME_API(name, traced_as, &traced, kernel), Needs::needs, \
                         [&] { return __VA_ARGS__; });                                \
  }

#define RUNTIME(name, version, needs, parameters, names, ...) \
  RUNTIME_ENTRY(name, name##_##version, false, needs, nullptr, parameters, names, __VA_ARGS__)

// Also defines the _ptsz twin. The expression may use `per_thread`.
#define RUNTIME_TWINS(name, version, twin_version, parameters, names, ...)                          \
  RUNTIME(name, version, context, parameters, names, __VA_ARGS__)                                   \
  RUNTIME_ENTRY(name##_ptsz, name##_ptsz_##twin_version, true, context, nullptr, parameters, names, \
                __VA_ARGS__)

#define RUNTIME_WITHOUT_PARAMETERS(name, version, needs, ...)                                 \
  extern "C" cudaError_t name() {                                                             \
    return serve_runtime(RUNTIME_API(name, name##_##version, nullptr, nullptr), Needs::needs, \
                         [] { return __VA_ARGS__; });                                         \
  }
