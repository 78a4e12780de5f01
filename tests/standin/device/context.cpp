#include "device/context.h"

#include <dlfcn.h>
#include <pthread.h>

#include <cstdio>
#include <string>

#include "device/entry_point.h"
#include "device/streams.h"

struct CUctx_st {
  std::atomic<bool> active;
};

namespace standin {
namespace {

constexpr int kMostDevices = 64;
CUctx_st primary_contexts[kMostDevices];
thread_local CUcontext thread_context = nullptr;
std::atomic<bool> initialized = false;
bool forked_after_use = false;

// The real libraries open the driver at their first use, so a program that never links to it still holds it.
void open_driver_library() {
  Dl_info self{};
  dladdr(&initialized, &self);
  const std::string path = self.dli_fname;
  dlopen((path.substr(0, path.rfind('/') + 1) + "libcuda.so.1").c_str(), RTLD_NOW | RTLD_LOCAL);
}

}  // namespace

EntryPointFinder& entry_point_finder() {
  static EntryPointFinder finder = nullptr;
  return finder;
}

Status initialize() {
  if (forked_after_use) return cudaErrorInitializationError;
  if (initialized) return cudaSuccess;
  open_driver_library();
  if (device_count() == 0) return cudaErrorNoDevice;
  if (!initialized.exchange(true)) pthread_atfork(nullptr, nullptr, [] { forked_after_use = true; });
  return cudaSuccess;
}

Status prepare_implicitly(Needs needs) {
  if (needs == Needs::nothing) return cudaSuccess;
  if (const Status status = initialize()) return status;
  if (needs == Needs::context && thread_context == nullptr) set_device(0);
  return prepare_explicitly(needs);
}

Status prepare_explicitly(Needs needs) {
  if (needs == Needs::nothing) return cudaSuccess;
  if (!initialized || forked_after_use) return cudaErrorInitializationError;
  if (needs == Needs::driver) return cudaSuccess;
  return thread_context == nullptr ? cudaErrorDeviceUninitialized : notice_fault();
}

int device_count() { return std::min<int>(settings().visible_devices.size(), kMostDevices); }

Status check_device(int device) {
  return device >= 0 && device < device_count() ? cudaSuccess : cudaErrorInvalidDevice;
}

int current_device() { return thread_context == nullptr ? 0 : device_of(thread_context); }

Status set_device(int device) {
  if (const Status status = check_device(device)) return status;
  thread_context = retain_primary_context(device);
  return cudaSuccess;
}

CUcontext current_context() { return thread_context; }
void set_current_context(CUcontext context) { thread_context = context; }

CUcontext retain_primary_context(int device) {
  primary_contexts[device].active = true;
  return &primary_contexts[device];
}

bool primary_context_is_active(int device) { return primary_contexts[device].active; }
int device_of(CUcontext context) { return static_cast<int>(context - primary_contexts); }

void describe_device(cudaDeviceProp& properties, int device) {
  properties = {};
  std::snprintf(properties.name, sizeof properties.name, "Stand-in GPU");
  properties.pciBusID = settings().visible_devices[device] + 1;
  properties.uuid.bytes[15] = static_cast<char>(properties.pciBusID);
  properties.major = settings().major;
  properties.minor = settings().minor;
  properties.totalGlobalMem = settings().memory_bytes;
  properties.totalConstMem = 64 << 10;
  properties.sharedMemPerBlock = 48 << 10;
  properties.sharedMemPerBlockOptin = 163 << 10;
  properties.sharedMemPerMultiprocessor = 164 << 10;
  properties.l2CacheSize = 40 << 20;
  properties.regsPerBlock = properties.regsPerMultiprocessor = 65536;
  properties.warpSize = 32;
  properties.multiProcessorCount = 108;
  properties.maxThreadsPerBlock = properties.maxThreadsDim[0] = properties.maxThreadsDim[1] = 1024;
  properties.maxThreadsDim[2] = 64;
  properties.maxThreadsPerMultiProcessor = 2048;
  properties.maxBlocksPerMultiProcessor = 32;
  properties.maxGridSize[0] = 0x7fffffff;
  properties.maxGridSize[1] = properties.maxGridSize[2] = 65535;
  properties.unifiedAddressing = properties.canMapHostMemory = properties.hostRegisterSupported = 1;
  properties.concurrentKernels = properties.cooperativeLaunch = properties.streamPrioritiesSupported = 1;
}

Status device_attribute(int* value, int attribute, int device) {
  if (const Status status = check_device(device)) return status;
  if (attribute <= 0 || attribute >= CU_DEVICE_ATTRIBUTE_MAX) return cudaErrorInvalidValue;
  cudaDeviceProp all;
  describe_device(all, device);
  const std::pair<int, size_t> known[] = {
      {cudaDevAttrComputeCapabilityMajor, all.major},
      {cudaDevAttrComputeCapabilityMinor, all.minor},
      {cudaDevAttrMultiProcessorCount, all.multiProcessorCount},
      {cudaDevAttrWarpSize, all.warpSize},
      {cudaDevAttrMaxThreadsPerBlock, all.maxThreadsPerBlock},
      {cudaDevAttrMaxThreadsPerMultiProcessor, all.maxThreadsPerMultiProcessor},
      {cudaDevAttrMaxGridDimX, all.maxGridSize[0]},
      {cudaDevAttrMaxGridDimY, all.maxGridSize[1]},
      {cudaDevAttrMaxGridDimZ, all.maxGridSize[2]},
      {cudaDevAttrMaxSharedMemoryPerBlock, all.sharedMemPerBlock},
      {cudaDevAttrMaxSharedMemoryPerBlockOptin, all.sharedMemPerBlockOptin},
      {cudaDevAttrMaxSharedMemoryPerMultiprocessor, all.sharedMemPerMultiprocessor},
      {cudaDevAttrPciBusId, all.pciBusID},
      {cudaDevAttrUnifiedAddressing, 1},
      {cudaDevAttrCanMapHostMemory, 1},
      {cudaDevAttrHostRegisterSupported, 1},
      {cudaDevAttrCooperativeLaunch, 1},
      {CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS, settings().stream_writes},
  };
  for (const auto& [which, number] : known) {
    if (which == attribute) return answer(value, number);
  }
  return answer(value, 0);
}

}  // namespace standin
