#include <cstddef>
#include <cstdio>
#include <cstring>
#include <utility>

#include "device/entry_point.h"
#include "runtime/api.h"

namespace standin {
namespace {

constexpr int kRuntimeVersion = STANDIN_MAJOR == 13 ? 13000 : 12090;

Status priority_range(int* least, int* greatest) {
  answer(least, 0);
  answer(greatest, -5);
  return cudaSuccess;
}

Status bus_id(char* text, int length, int device) {
  if (const Status status = check_device(device)) return status;
  std::snprintf(text, length, "0000:%02X:00.0", settings().visible_devices[device] + 1);
  return cudaSuccess;
}

Status driver_entry_point(const char* symbol, void** function, int version, unsigned long long flags,
                          cudaDriverEntryPointQueryResult* found, bool per_thread) {
  if (symbol == nullptr || function == nullptr) return cudaErrorInvalidValue;
  const bool twin = flags == cudaEnablePerThreadDefaultStream || (flags == cudaEnableDefault && per_thread);
  answer(found, entry_point_finder()(symbol, version, twin, function));
  return cudaSuccess;
}

}  // namespace

extern "C" cudaError_t cudaGetLastError() {
  return Call(RUNTIME_API(cudaGetLastError, cudaGetLastError_v3020, nullptr, nullptr))
      .finish(std::exchange(last_error, cudaSuccess));
}

extern "C" cudaError_t cudaPeekAtLastError() {
  return Call(RUNTIME_API(cudaPeekAtLastError, cudaPeekAtLastError_v3020, nullptr, nullptr))
      .finish(last_error);
}

extern "C" const char* cudaGetErrorName(cudaError_t error) {
  const Call call({STANDIN_SONAME, __func__, __builtin_return_address(0)});
  return error_text(error) == nullptr ? "unrecognized error code" : error_text(error)->runtime_name;
}

extern "C" const char* cudaGetErrorString(cudaError_t error) {
  const Call call({STANDIN_SONAME, __func__, __builtin_return_address(0)});
  return error_text(error) == nullptr ? "unrecognized error code" : error_text(error)->meaning;
}

#if STANDIN_MAJOR >= 13
RUNTIME(cudaGetDeviceProperties, v12000, driver, (cudaDeviceProp * prop, int device), (prop, device),
        check_device(device) == cudaSuccess ? (describe_device(*prop, device), cudaSuccess)
                                            : cudaErrorInvalidDevice)
#else
// CUDA 12's struct has eight more members. Each row says how much later it has everything from that offset
// on.
extern "C" cudaError_t cudaGetDeviceProperties_v2(char* older, int device) {
  constexpr size_t kOlderSize = 1032;
  constexpr std::pair<size_t, size_t> kShifts[] = {
      {0, 0},
      {offsetof(cudaDeviceProp, multiProcessorCount), 4},
      {offsetof(cudaDeviceProp, integrated), 8},
      {offsetof(cudaDeviceProp, maxTexture1D), 12},
      {offsetof(cudaDeviceProp, maxTexture2D), 16},
      {offsetof(cudaDeviceProp, memoryBusWidth), 20},
      {offsetof(cudaDeviceProp, sharedMemPerMultiprocessor), 16},
      {offsetof(cudaDeviceProp, pageableMemoryAccess), 20},
      {offsetof(cudaDeviceProp, sharedMemPerBlockOptin), 24},
  };
  return serve_runtime(
      {STANDIN_SONAME, __func__, __builtin_return_address(0)}, Needs::driver, [&]() -> Status {
        if (const Status status = check_device(device)) return status;
        cudaDeviceProp newer;
        describe_device(newer, device);
        std::memset(older, 0, kOlderSize);
        for (const auto& [from, shift] : kShifts)
          std::memcpy(older + from + shift, reinterpret_cast<char*>(&newer) + from, sizeof newer - from);
        return cudaSuccess;
      });
}
#endif
RUNTIME(cudaDriverGetVersion, v3020, nothing, (int* version), (version),
        answer(version, settings().driver_version))
RUNTIME(cudaRuntimeGetVersion, v3020, nothing, (int* version), (version), answer(version, kRuntimeVersion))
RUNTIME(cudaGetDeviceCount, v3020, driver, (int* count), (count), answer(count, device_count()))
RUNTIME(cudaGetDevice, v3020, driver, (int* device), (device), answer(device, current_device()))
RUNTIME(cudaSetDevice, v3020, driver, (int device), (device), set_device(device))
RUNTIME(cudaDeviceGetAttribute, v5000, driver, (int* value, cudaDeviceAttr attribute, int device),
        (value, attribute, device), device_attribute(value, attribute, device))
RUNTIME(cudaDeviceGetPCIBusId, v4010, driver, (char* text, int length, int device), (text, length, device),
        bus_id(text, length, device))
RUNTIME(cudaDeviceCanAccessPeer, v4000, driver, (int* can, int device, int peer), (can, device, peer),
        answer(can, 0))
RUNTIME(cudaDeviceGetStreamPriorityRange, v5050, context, (int* least, int* greatest), (least, greatest),
        priority_range(least, greatest))
RUNTIME_WITHOUT_PARAMETERS(cudaDeviceSynchronize, v3020, context, synchronize_device())

#define ENTRY_POINT_QUERIES(suffix, twin)                                                                    \
  RUNTIME_ENTRY(cudaGetDriverEntryPoint##suffix, cudaGetDriverEntryPoint##suffix##_v11030, twin, driver,     \
                nullptr,                                                                                     \
                (const char* symbol, void** function, unsigned long long flags,                              \
                 cudaDriverEntryPointQueryResult* found),                                                    \
                (symbol, function, flags, found),                                                            \
                driver_entry_point(symbol, function, kRuntimeVersion, flags, found, twin))                   \
  RUNTIME_ENTRY(cudaGetDriverEntryPointByVersion##suffix, cudaGetDriverEntryPointByVersion##suffix##_v12050, \
                twin, driver, nullptr,                                                                       \
                (const char* symbol, void** function, unsigned version, unsigned long long flags,            \
                 cudaDriverEntryPointQueryResult* found),                                                    \
                (symbol, function, version, flags, found),                                                   \
                driver_entry_point(symbol, function, version, flags, found, twin))
ENTRY_POINT_QUERIES(, false)
ENTRY_POINT_QUERIES(_ptsz, true)

}  // namespace standin
