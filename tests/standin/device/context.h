// Devices, their primary contexts, and each thread's current one.
#pragma once

#include <cuda.h>

#include "device/settings.h"

namespace standin {

// How much must be in place before a call can run.
enum class Needs { nothing, driver, context };

Status initialize();
// As cudart does: initializes, and makes a primary context current if the thread has none.
Status prepare_implicitly(Needs needs);
// As the driver does: only checks.
Status prepare_explicitly(Needs needs);

int device_count();
Status check_device(int device);
int current_device();
Status set_device(int device);
CUcontext current_context();
void set_current_context(CUcontext context);
CUcontext retain_primary_context(int device);
bool primary_context_is_active(int device);
int device_of(CUcontext context);

void describe_device(cudaDeviceProp& properties, int device);
Status device_attribute(int* value, int attribute, int device);

struct ErrorText {
  Status status;
  const char* runtime_name;
  const char* driver_name;
  const char* meaning;
};
const ErrorText* error_text(int status);

template <class Out, class Value>
Status answer(Out* out, Value value) {
  if (out == nullptr) return cudaErrorInvalidValue;
  *out = static_cast<Out>(value);
  return cudaSuccess;
}

}  // namespace standin
