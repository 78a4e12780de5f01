// Every call joins the calling thread's group. Outside ncclGroupStart, it is a group by itself.
#pragma once

#include "nccl/operation.h"

namespace standin {

// Host work that may wait for peers, and so runs on its own thread.
struct Job {
  SharedCommunicator communicator;
  std::function<ncclResult_t()> run;
};

ncclResult_t add_to_group(Job job);
ncclResult_t add_to_group(const SharedCommunicator& communicator, const Operation& operation);
// An error in an open group also fails the group's end.
ncclResult_t reject(ncclResult_t result);
void start_group();
ncclResult_t end_group();

}  // namespace standin
