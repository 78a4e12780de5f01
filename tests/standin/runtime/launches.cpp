#include <mutex>
#include <unordered_map>

#include "device/kernels.h"
#include "runtime/api.h"

namespace standin {
namespace {

struct Registry {
  std::mutex mutex;
  std::unordered_map<const void*, Kernel*> by_host_stub;
};

Registry& registry() {
  static auto* state = new Registry;
  return *state;
}

// Takes the address of a host stub, or a cudaKernel_t.
Kernel* find_kernel(const void* function) {
  const std::lock_guard lock(registry().mutex);
  const auto found = registry().by_host_stub.find(function);
  return found == registry().by_host_stub.end() ? Kernel::from_kernel_handle(function) : found->second;
}

Status load(Kernel* kernel) {
  return kernel == nullptr ? cudaErrorInvalidDeviceFunction : load_kernel(*kernel, settings().launch_error);
}

Status start(Kernel* kernel, Launch how, bool per_thread) {
  if (const Status status = load(kernel)) return status;
  how.stream = stream_meant(how.stream, per_thread);
  const Status status = launch_privately(*kernel, how);
  return status == cudaErrorInvalidValue ? cudaErrorInvalidConfiguration : status;
}

Status start_extended(const cudaLaunchConfig_t* config, const void* function, void** arguments,
                      bool per_thread) {
  if (config == nullptr) return cudaErrorInvalidValue;
  return start(find_kernel(function),
               {Launch::Form::extended, config->gridDim, config->blockDim, config->dynamicSmemBytes,
                config->stream, arguments},
               per_thread);
}

Status function_attributes(cudaFuncAttributes* attributes, const void* function) {
  if (const Status status = load(find_kernel(function))) return status;
  cudaFuncAttributes found{};
  found.maxThreadsPerBlock = 1024;
  found.numRegs = 32;
  found.maxDynamicSharedSizeBytes = 48 << 10;
  found.ptxVersion = found.binaryVersion = settings().major * 10 + settings().minor;
  return answer(attributes, found);
}

Status kernel_handle(cudaKernel_t* handle, const void* function) {
  Kernel* kernel = find_kernel(function);
  return kernel == nullptr ? cudaErrorInvalidDeviceFunction : answer(handle, kernel->kernel_handle());
}

Status function_handle(cudaFunction_t* handle, const void* function) {
  Kernel* kernel = find_kernel(function);
  if (const Status status = load(kernel)) return status;
  return answer(handle, kernel->function_handle());
}

Status kernel_name(const char** name, const void* function) {
  const Kernel* kernel = find_kernel(function);
  return kernel == nullptr ? cudaErrorInvalidDeviceFunction : answer(name, kernel->name);
}

struct CallConfiguration {
  dim3 grid, block;
  size_t shared_bytes;
  cudaStream_t stream;
};
constexpr int kDeepestConfiguration = 16;
thread_local CallConfiguration configurations[kDeepestConfiguration];
thread_local int configuration_depth = 0;

}  // namespace

extern "C" {

void** __cudaRegisterFatBinary(void*) { return reinterpret_cast<void**>(new Module); }
void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
void __cudaRegisterVar(void**, char*, char*, const char*, int, size_t, int, int) {}
char __cudaInitModule(void**) { return 1; }

void __cudaRegisterFunction(void** module, const char* host_stub, char*, const char* name, int, uint3*,
                            uint3*, dim3*, dim3*, int*) {
  const std::lock_guard lock(registry().mutex);
  registry().by_host_stub[host_stub] = new Kernel(name, *reinterpret_cast<Module*>(module));
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream) {
  if (configuration_depth == kDeepestConfiguration) die("launches are nested too deeply", __func__);
  configurations[configuration_depth++] = {grid, block, shared_bytes, stream};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes, void* stream) {
  if (configuration_depth == 0) return last_error = cudaErrorMissingConfiguration;
  const CallConfiguration& top = configurations[--configuration_depth];
  *grid = top.grid;
  *block = top.block;
  *shared_bytes = top.shared_bytes;
  *static_cast<cudaStream_t*>(stream) = top.stream;
  return cudaSuccess;
}

}  // extern "C"

#define LAUNCH(name, traced_as, twin, form)                                                                \
  RUNTIME_ENTRY(                                                                                           \
      name, traced_as, twin, context, find_kernel(function),                                               \
      (const void* function, dim3 grid, dim3 block, void** arguments, size_t shared, cudaStream_t stream), \
      (function, grid, block, arguments, shared, stream),                                                  \
      start(find_kernel(function), {Launch::Form::form, grid, block, shared, stream, arguments}, twin))
#define LAUNCH_EXTENDED(name, twin)                                                         \
  RUNTIME_ENTRY(name, name##_v11060, twin, context, find_kernel(function),                  \
                (const cudaLaunchConfig_t* config, const void* function, void** arguments), \
                (config, function, arguments), start_extended(config, function, arguments, twin))

LAUNCH(cudaLaunchKernel, cudaLaunchKernel_v7000, false, plain)
LAUNCH(cudaLaunchKernel_ptsz, cudaLaunchKernel_ptsz_v7000, true, plain)
LAUNCH(cudaLaunchCooperativeKernel, cudaLaunchCooperativeKernel_v9000, false, cooperative)
LAUNCH(cudaLaunchCooperativeKernel_ptsz, cudaLaunchCooperativeKernel_ptsz_v9000, true, cooperative)
LAUNCH_EXTENDED(cudaLaunchKernelExC, false)
LAUNCH_EXTENDED(cudaLaunchKernelExC_ptsz, true)
#if STANDIN_MAJOR >= 13
// The real ones jump straight into cudaLaunchKernel, so CUPTI reports them as that.
LAUNCH(__cudaLaunchKernel, cudaLaunchKernel_v7000, false, plain)
LAUNCH(__cudaLaunchKernel_ptsz, cudaLaunchKernel_ptsz_v7000, true, plain)

extern "C" cudaError_t __cudaGetKernel(cudaKernel_t* handle, const void* function) {
  const Call call({STANDIN_SONAME, __func__, __builtin_return_address(0)});
  return kernel_handle(handle, function);
}
#endif

RUNTIME(cudaGetKernel, v12000, driver, (cudaKernel_t * handle, const void* function), (handle, function),
        kernel_handle(handle, function))
RUNTIME(cudaGetFuncBySymbol, v11000, context, (cudaFunction_t * handle, const void* function),
        (handle, function), function_handle(handle, function))
RUNTIME(cudaFuncGetName, v12030, context, (const char** name, const void* function), (name, function),
        kernel_name(name, function))
RUNTIME(cudaFuncGetAttributes, v3020, context, (cudaFuncAttributes * attributes, const void* function),
        (attributes, function), function_attributes(attributes, function))
RUNTIME(cudaFuncSetAttribute, v9000, context, (const void* function, cudaFuncAttribute attribute, int value),
        (function, attribute, value), load(find_kernel(function)))
RUNTIME(cudaOccupancyMaxActiveBlocksPerMultiprocessor, v6050, context,
        (int* blocks, const void* function, int threads, size_t shared), (blocks, function, threads, shared),
        answer(blocks, 2))
RUNTIME(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, v7000, context,
        (int* blocks, const void* function, int threads, size_t shared, unsigned flags),
        (blocks, function, threads, shared, flags), answer(blocks, 2))

}  // namespace standin
