// How cudart finds the driver's functions with no call that a preloaded library could take over.
#pragma once

#include <cuda.h>

namespace standin {

using EntryPointFinder = CUdriverProcAddressQueryResult (*)(const char* name, int version, bool per_thread,
                                                            void** function);
// Set when libcuda is loaded, which initialize() sees to.
EntryPointFinder& entry_point_finder();

}  // namespace standin
