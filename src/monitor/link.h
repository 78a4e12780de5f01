// This rank's part in a job that has ranks on other nodes.
//
// One rank of the node runs its delegate, on a thread of its own, since the network may block. Another takes
// over if that rank exits or is stopped. A job on one node has none of this.
#pragma once

#include <span>
#include <string>

#include "cluster/switchboard.h"

namespace guard {

// The address that this process's default group meets at. `port` is zero if that is not a TCPStore.
// It `is_named` if the keys of its groups tell it from any other.
void note_store(const std::string& host, int port, uint64_t world, bool is_named = true);

// A communicator made without torch.distributed. The launcher's variables then name a store that nobody
// hosts.
void note_world_without_store();

// Starts, replaces or retires the delegate as need be, and obeys the groups that it has been told to stop.
// `is_pressing` if a rank that has not joined should no longer put that off.
void tend_link(bool is_pressing = false);

// Null in a job on one node. Async-signal-safe.
Switchboard* own_switchboard();
LinkState link_state();

// The CPU time that this process has spent as the delegate.
Nanos delegate_cpu_time();

// Has the whole job looked at, and waits a bounded time for the verdict to be saved in this run. False if no
// other node could be asked.
bool ask_for_verdict();

// A group has connected, so all of its members have started.
void note_connected();

// The default group is being destroyed, and with it perhaps the store.
void leave_world();
// Rank 0 keeps its store for a moment then. A rank that went straight on to the next world would join that
// one.
void await_end_of_old_store(int port);
// The process is about to end.
void sign_off();

// In strict mode. False if another node objects to the call.
bool passes_gate(const Group& group, const Call& call, std::span<const int64_t> splits, bool may_wait);

// For a launcher that is failing: tells the other nodes of its ranks that were killed.
void bear_witness_for_children();

void forget_link();

}  // namespace guard
