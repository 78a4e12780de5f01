// Takes the place of the driver and of the runtime's launch under libguard, so that only libguard's share is
// left. Preload it after libguard. The rest of CUDA comes from the stand-ins, whose own work is too noisy.
#include <chrono>
#include <cstddef>
#include <cstdint>

struct Dim3 {
  unsigned x, y, z;
};

namespace {

int64_t copies = 0;
int device_context = 0;

template <class Value>
int answer(Value* place, Value value) {
  *place = value;
  return 0;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

int launch(const void*, Dim3, Dim3, void**, size_t, void*) __asm__("__cudaLaunchKernel");
int launch(const void*, Dim3, Dim3, void**, size_t, void*) { return 0; }
int cudaLaunchKernel(const void*, Dim3, Dim3, void**, size_t, void*) { return 0; }
int cudaGetLastError() { return 0; }

int cuDevicePrimaryCtxGetState(int, unsigned*, int* active) { return answer(active, 1); }
int cuCtxGetCurrent(int** context) { return answer(context, &device_context); }
int cuCtxGetDevice(int* device) { return answer(device, 0); }
int cuStreamGetCaptureInfo_v2(void*, int* status) { return answer(status, 0); }
int cuThreadExchangeStreamCaptureMode(int*) { return 0; }
int cuMemHostRegister_v2(void*, size_t, unsigned) { return 0; }
int cuMemHostGetDevicePointer_v2(void** mapped, void* memory, unsigned) { return answer(mapped, memory); }
int cuStreamWriteValue32_v2(void*, uint32_t* address, uint32_t value, unsigned) {
  return answer(address, value);
}
int cuMemcpyDtoHAsync_v2(void*, const void*, size_t, void*) {
  ++copies;
  return 0;
}

int64_t copies_made() { return copies; }

// With `checked`, it asks for the error after each launch, as PyTorch does.
double nanoseconds_per_launch(int calls, bool checked) {
  static const char kKernels[4] = {};
  const auto start = std::chrono::steady_clock::now();
  for (int call = 0; call < calls; ++call) {
    launch(&kKernels[call % sizeof kKernels], {8, 1, 1}, {128, 1, 1}, nullptr, 0, nullptr);
    if (checked) cudaGetLastError();
  }
  const std::chrono::duration<double, std::nano> elapsed = std::chrono::steady_clock::now() - start;
  return elapsed.count() / calls;
}
}
#pragma GCC visibility pop
