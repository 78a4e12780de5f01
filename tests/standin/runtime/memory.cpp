#include "device/memory.h"

#include "runtime/api.h"

namespace standin {
namespace {

Status pointer_attributes(cudaPointerAttributes* attributes, const void* address) {
  const Region region = region_at(address);
  void* same = const_cast<void*>(address);
  if (region.kind == Region::Kind::pageable)
    return answer(attributes,
                  cudaPointerAttributes{cudaMemoryTypeUnregistered, cudaInvalidDeviceId, nullptr, same});
  if (region.kind == Region::Kind::device)
    return answer(attributes, cudaPointerAttributes{cudaMemoryTypeDevice, region.device, same, nullptr});
  return answer(attributes, cudaPointerAttributes{cudaMemoryTypeHost, region.device, same, same});
}

Status memory_info(size_t* free, size_t* total) {
  answer(free, free_device_bytes());
  answer(total, settings().memory_bytes);
  return cudaSuccess;
}

}  // namespace

RUNTIME(cudaMalloc, v3020, context, (void** address, size_t size), (address, size),
        allocate_device(address, size))
RUNTIME(cudaFree, v3020, context, (void* address), (address), release(address, Region::Kind::device))
RUNTIME(cudaMallocHost, v3020, context, (void** address, size_t size), (address, size),
        allocate_pinned(address, size))
RUNTIME(cudaHostAlloc, v3020, context, (void** address, size_t size, unsigned flags), (address, size, flags),
        allocate_pinned(address, size))
RUNTIME(cudaFreeHost, v3020, context, (void* address), (address), release(address, Region::Kind::pinned))
RUNTIME(cudaHostRegister, v4000, context, (void* address, size_t size, unsigned flags),
        (address, size, flags), register_host(address, size))
RUNTIME(cudaHostUnregister, v4000, context, (void* address), (address),
        release(address, Region::Kind::registered))
RUNTIME(cudaHostGetDevicePointer, v3020, context, (void** mapped, void* address, unsigned flags),
        (mapped, address, flags), device_pointer_of_host(mapped, address))
RUNTIME(cudaPointerGetAttributes, v4000, driver, (cudaPointerAttributes * attributes, const void* address),
        (attributes, address), pointer_attributes(attributes, address))
RUNTIME(cudaMemGetInfo, v3020, context, (size_t * free, size_t* total), (free, total),
        memory_info(free, total))

RUNTIME(cudaMemcpy, v3020, context, (void* to, const void* from, size_t size, cudaMemcpyKind kind),
        (to, from, size, kind), copy_blocking({to, from, size, kind}, cudaStreamLegacy))
RUNTIME(cudaMemcpy_ptds, v7000, context, (void* to, const void* from, size_t size, cudaMemcpyKind kind),
        (to, from, size, kind), copy_blocking({to, from, size, kind}, cudaStreamPerThread))
RUNTIME_TWINS(cudaMemcpyAsync, v3020, v7000,
              (void* to, const void* from, size_t size, cudaMemcpyKind kind, cudaStream_t stream),
              (to, from, size, kind, stream),
              copy_async({to, from, size, kind}, stream_meant(stream, per_thread)))
RUNTIME_TWINS(cudaMemcpy2DAsync, v3020, v7000,
              (void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width, size_t rows,
               cudaMemcpyKind kind, cudaStream_t stream),
              (to, to_pitch, from, from_pitch, width, rows, kind, stream),
              copy_async({to, from, width, kind, rows, to_pitch, from_pitch},
                         stream_meant(stream, per_thread)))
RUNTIME(cudaMemcpyPeerAsync, v4000, context,
        (void* to, int to_device, const void* from, int from_device, size_t size, cudaStream_t stream),
        (to, to_device, from, from_device, size, stream),
        copy_async({to, from, size, cudaMemcpyDeviceToDevice}, stream))
RUNTIME(cudaMemset, v3020, context, (void* address, int value, size_t size), (address, value, size),
        fill_async(address, value, 1, size, cudaStreamLegacy))
RUNTIME_TWINS(cudaMemsetAsync, v3020, v7000, (void* address, int value, size_t size, cudaStream_t stream),
              (address, value, size, stream),
              fill_async(address, value, 1, size, stream_meant(stream, per_thread)))

}  // namespace standin
