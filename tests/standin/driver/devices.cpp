#include <cstdio>
#include <cstring>

#include "device/entry_point.h"
#include "driver/api.h"
#include "driver/entry_points.h"

namespace standin {
namespace {

CUdriverProcAddressQueryResult find_entry_point(const char* name, int version, bool per_thread,
                                                void** function) {
  CUdriverProcAddressQueryResult result = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  *function = nullptr;
  for (const EntryPoint* entry = kEntryPoints; entry->name != nullptr; ++entry) {
    if (std::strcmp(entry->name, name) != 0) continue;
    if (entry->since <= version)
      *function = reinterpret_cast<void*>(per_thread ? entry->per_thread_twin : entry->function);
    result = *function == nullptr ? CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT : CU_GET_PROC_ADDRESS_SUCCESS;
  }
  return result;
}

[[gnu::constructor]] void offer_entry_points() { entry_point_finder() = find_entry_point; }

Status procedure_address(const char* name, void** function, int version, cuuint64_t flags,
                         CUdriverProcAddressQueryResult* found) {
  if (name == nullptr || function == nullptr || version > settings().driver_version)
    return cudaErrorInvalidValue;
  answer(found,
         find_entry_point(name, version, flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, function));
  return cudaSuccess;
}

Status describe_error(int error, const char* ErrorText::*part, const char** text) {
  const ErrorText* known = error_text(error);
  if (known != nullptr && known->driver_name != nullptr) return answer(text, known->*part);
  answer(text, nullptr);
  return cudaErrorInvalidValue;
}

Status device_name(char* name, int length, CUdevice device) {
  if (const Status status = check_device(device)) return status;
  cudaDeviceProp properties;
  describe_device(properties, device);
  std::snprintf(name, length, "%s", properties.name);
  return cudaSuccess;
}

Status device_uuid(CUuuid* uuid, CUdevice device) {
  if (const Status status = check_device(device)) return status;
  cudaDeviceProp properties;
  describe_device(properties, device);
  return answer(uuid, properties.uuid);
}

Status primary_context_state(CUdevice device, unsigned* flags, int* active) {
  if (const Status status = check_device(device)) return status;
  answer(flags, 0);
  return answer(active, primary_context_is_active(device));
}

Status context_device(CUdevice* device, CUcontext context) {
  if (context == nullptr) context = current_context();
  return context == nullptr ? cudaErrorDeviceUninitialized : answer(device, device_of(context));
}

Status synchronize_context(CUcontext context) {
  CUcontext previous = current_context();
  if (context != nullptr) set_current_context(context);
  Status status = prepare_explicitly(Needs::context);
  if (status == cudaSuccess) status = synchronize_device();
  set_current_context(previous);
  return status;
}

thread_local std::vector<CUcontext> covered_contexts;

Status push_context(CUcontext context) {
  if (context == nullptr) return cudaErrorInvalidValue;
  covered_contexts.push_back(current_context());
  set_current_context(context);
  return cudaSuccess;
}

Status pop_context(CUcontext* popped) {
  if (current_context() == nullptr) return cudaErrorDeviceUninitialized;
  answer(popped, current_context());
  set_current_context(covered_contexts.empty() ? nullptr : covered_contexts.back());
  if (!covered_contexts.empty()) covered_contexts.pop_back();
  return cudaSuccess;
}

}  // namespace

DRIVER(cuInit, nothing, (unsigned flags), (flags), flags == 0 ? initialize() : cudaErrorInvalidValue)
DRIVER(cuDriverGetVersion, nothing, (int* version), (version), answer(version, settings().driver_version))
DRIVER(cuGetErrorName, nothing, (CUresult error, const char** text), (error, text),
       describe_error(error, &ErrorText::driver_name, text))
DRIVER(cuGetErrorString, nothing, (CUresult error, const char** text), (error, text),
       describe_error(error, &ErrorText::meaning, text))
DRIVER(cuGetProcAddress_v2, nothing,
       (const char* name, void** function, int version, cuuint64_t flags,
        CUdriverProcAddressQueryResult* found),
       (name, function, version, flags, found), procedure_address(name, function, version, flags, found))

DRIVER(cuDeviceGetCount, driver, (int* count), (count), answer(count, device_count()))
DRIVER(cuDeviceGet, driver, (CUdevice * device, int ordinal), (device, ordinal),
       check_device(ordinal) == cudaSuccess ? answer(device, ordinal) : cudaErrorInvalidDevice)
DRIVER(cuDeviceGetName, driver, (char* name, int length, CUdevice device), (name, length, device),
       device_name(name, length, device))
DRIVER(cuDeviceGetUuid_v2, driver, (CUuuid * uuid, CUdevice device), (uuid, device),
       device_uuid(uuid, device))
DRIVER(cuDeviceGetAttribute, driver, (int* value, CUdevice_attribute attribute, CUdevice device),
       (value, attribute, device), device_attribute(value, attribute, device))
DRIVER(cuDevicePrimaryCtxGetState, driver, (CUdevice device, unsigned* flags, int* active),
       (device, flags, active), primary_context_state(device, flags, active))
DRIVER(cuDevicePrimaryCtxRetain, driver, (CUcontext * context, CUdevice device), (context, device),
       check_device(device) == cudaSuccess ? answer(context, retain_primary_context(device))
                                           : cudaErrorInvalidDevice)
DRIVER(cuDevicePrimaryCtxRelease_v2, driver, (CUdevice device), (device), check_device(device))

DRIVER(cuCtxGetCurrent, driver, (CUcontext * context), (context), answer(context, current_context()))
DRIVER(cuCtxSetCurrent, driver, (CUcontext context), (context), (set_current_context(context), cudaSuccess))
DRIVER(cuCtxPushCurrent_v2, driver, (CUcontext context), (context), push_context(context))
DRIVER(cuCtxPopCurrent_v2, driver, (CUcontext * context), (context), pop_context(context))
DRIVER(cuCtxGetDevice, driver, (CUdevice * device), (device), context_device(device, nullptr))
DRIVER(cuCtxGetDevice_v2, driver, (CUdevice * device, CUcontext context), (device, context),
       context_device(device, context))
DRIVER(cuCtxSynchronize_v2, driver, (CUcontext context), (context), synchronize_context(context))

extern "C" CUresult cuCtxSynchronize() {
  return serve_driver(DRIVER_API(cuCtxSynchronize, nullptr, nullptr), Needs::context, synchronize_device);
}

}  // namespace standin
