// Brings libguard into a container that Pyxis starts. The whole task runs in it, `guard task` included.
#pragma once

#include "slurm/srun_arguments.h"
#include "slurm/task_orders.h"

namespace guard {

bool uses_pyxis(const Component& component);

// Adds the mounts, and changes `program` and `orders` to their paths inside the container.
void mount_for_pyxis(Component& component, std::string& program, TaskOrders& orders);

}  // namespace guard
