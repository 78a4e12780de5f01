// Defines the driver's entry points. A row gives the exported name, what the call needs, its parameters,
// their names, and an expression for the result.
#pragma once

#include <cuda.h>
#include <cupti.h>

#include "device/calls.h"
#include "device/context.h"
#include "device/streams.h"

namespace standin {

template <class Body>
CUresult serve_driver(const Api& api, Needs needs, const Body& body) {
  Call call(api);
  const Status status = prepare_explicitly(needs);
  return static_cast<CUresult>(call.finish(status == cudaSuccess ? body() : status));
}

}  // namespace standin

#define DRIVER_API(name, parameters, kernel)                                        \
  standin::Api {                                                                    \
    STANDIN_SONAME, #name, __builtin_return_address(0), CUPTI_CB_DOMAIN_DRIVER_API, \
        CUPTI_DRIVER_TRACE_CBID_##name, parameters, kernel                          \
  }

#define DRIVER_ENTRY(name, twin, needs, kernel, parameters, names, ...)                                \
  extern "C" CUresult name parameters {                                                                \
    [[maybe_unused]] constexpr bool per_thread = twin;                                                 \
    const name##_params traced{STANDIN_UNPACK names};                                                  \
    return serve_driver(DRIVER_API(name, &traced, kernel), Needs::needs, [&] { return __VA_ARGS__; }); \
  }

#define DRIVER(name, needs, parameters, names, ...) \
  DRIVER_ENTRY(name, false, needs, nullptr, parameters, names, __VA_ARGS__)

// Also defines the _ptsz twin. The expression may use `per_thread`.
#define DRIVER_LAUNCH_TWINS(name, kernel, parameters, names, ...)            \
  DRIVER_ENTRY(name, false, context, kernel, parameters, names, __VA_ARGS__) \
  DRIVER_ENTRY(name##_ptsz, true, context, kernel, parameters, names, __VA_ARGS__)
#define DRIVER_TWINS(name, parameters, names, ...) \
  DRIVER_LAUNCH_TWINS(name, nullptr, parameters, names, __VA_ARGS__)
