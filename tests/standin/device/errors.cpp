#include "device/context.h"

namespace standin {
namespace {

#define ERROR_TEXT(runtime, driver, meaning) \
  { cudaError##runtime, "cudaError" #runtime, "CUDA_ERROR_" #driver, meaning }

constexpr ErrorText kErrorTexts[] = {
    {cudaSuccess, "cudaSuccess", "CUDA_SUCCESS", "no error"},
    ERROR_TEXT(InvalidValue, INVALID_VALUE, "invalid argument"),
    ERROR_TEXT(MemoryAllocation, OUT_OF_MEMORY, "out of memory"),
    ERROR_TEXT(InitializationError, NOT_INITIALIZED, "initialization error"),
    {cudaErrorInvalidConfiguration, "cudaErrorInvalidConfiguration", nullptr,
     "invalid configuration argument"},
    {cudaErrorInsufficientDriver, "cudaErrorInsufficientDriver", nullptr,
     "CUDA driver version is insufficient for CUDA runtime version"},
    {cudaErrorMissingConfiguration, "cudaErrorMissingConfiguration", nullptr,
     "__global__ function call is not configured"},
    {cudaErrorInvalidDeviceFunction, "cudaErrorInvalidDeviceFunction", nullptr, "invalid device function"},
    ERROR_TEXT(NoDevice, NO_DEVICE, "no CUDA-capable device is detected"),
    ERROR_TEXT(InvalidDevice, INVALID_DEVICE, "invalid device ordinal"),
    ERROR_TEXT(DeviceUninitialized, INVALID_CONTEXT, "invalid device context"),
    ERROR_TEXT(NoKernelImageForDevice, NO_BINARY_FOR_GPU,
               "no kernel image is available for execution on the device"),
    ERROR_TEXT(ECCUncorrectable, ECC_UNCORRECTABLE, "uncorrectable ECC error encountered"),
    ERROR_TEXT(UnsupportedPtxVersion, UNSUPPORTED_PTX_VERSION,
               "the provided PTX was compiled with an unsupported toolchain."),
    ERROR_TEXT(InvalidResourceHandle, INVALID_HANDLE, "invalid resource handle"),
    ERROR_TEXT(IllegalState, ILLEGAL_STATE, "the operation cannot be performed in the present state"),
    ERROR_TEXT(SymbolNotFound, NOT_FOUND, "named symbol not found"),
    ERROR_TEXT(NotReady, NOT_READY, "device not ready"),
    ERROR_TEXT(IllegalAddress, ILLEGAL_ADDRESS, "an illegal memory access was encountered"),
    ERROR_TEXT(LaunchOutOfResources, LAUNCH_OUT_OF_RESOURCES, "too many resources requested for launch"),
    ERROR_TEXT(LaunchTimeout, LAUNCH_TIMEOUT, "the launch timed out and was terminated"),
    ERROR_TEXT(Assert, ASSERT, "device-side assert triggered"),
    ERROR_TEXT(HostMemoryAlreadyRegistered, HOST_MEMORY_ALREADY_REGISTERED,
               "part or all of the requested memory range is already mapped"),
    ERROR_TEXT(HostMemoryNotRegistered, HOST_MEMORY_NOT_REGISTERED,
               "pointer does not correspond to a registered memory region"),
    ERROR_TEXT(IllegalInstruction, ILLEGAL_INSTRUCTION, "an illegal instruction was encountered"),
    ERROR_TEXT(MisalignedAddress, MISALIGNED_ADDRESS, "misaligned address"),
    ERROR_TEXT(LaunchFailure, LAUNCH_FAILED, "unspecified launch failure"),
    ERROR_TEXT(NotPermitted, NOT_PERMITTED, "operation not permitted"),
    ERROR_TEXT(NotSupported, NOT_SUPPORTED, "operation not supported"),
    ERROR_TEXT(StreamCaptureUnsupported, STREAM_CAPTURE_UNSUPPORTED,
               "operation not permitted when stream is capturing"),
    ERROR_TEXT(StreamCaptureInvalidated, STREAM_CAPTURE_INVALIDATED,
               "operation failed due to a previous error during capture"),
    ERROR_TEXT(StreamCaptureMerge, STREAM_CAPTURE_MERGE,
               "operation would result in a merge of separate capture sequences"),
    ERROR_TEXT(StreamCaptureUnmatched, STREAM_CAPTURE_UNMATCHED,
               "capture was not ended in the same stream as it began"),
    ERROR_TEXT(StreamCaptureUnjoined, STREAM_CAPTURE_UNJOINED, "capturing stream has unjoined work"),
    ERROR_TEXT(StreamCaptureIsolation, STREAM_CAPTURE_ISOLATION,
               "dependency created on uncaptured work in another stream"),
    ERROR_TEXT(StreamCaptureImplicit, STREAM_CAPTURE_IMPLICIT,
               "operation would make the legacy stream depend on a capturing blocking stream"),
    ERROR_TEXT(CapturedEvent, CAPTURED_EVENT,
               "operation not permitted on an event last recorded in a capturing stream"),
    ERROR_TEXT(StreamCaptureWrongThread, STREAM_CAPTURE_WRONG_THREAD,
               "attempt to terminate a thread-local capture sequence from another thread"),
    ERROR_TEXT(Unknown, UNKNOWN, "unknown error"),
};

}  // namespace

const ErrorText* error_text(int status) {
  for (const ErrorText& text : kErrorTexts) {
    if (text.status == status) return &text;
  }
  return nullptr;
}

}  // namespace standin
