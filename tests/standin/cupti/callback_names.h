#pragma once

#include <cstdint>

namespace standin {

struct CallbackName {
  uint32_t id;
  const char* name;
};
// Written by exports.py. Each ends with an empty row.
extern const CallbackName kRuntimeCallbacks[];
extern const CallbackName kDriverCallbacks[];

}  // namespace standin
