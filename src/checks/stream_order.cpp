#include "checks/stream_order.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "checks/endings.h"
#include "checks/machines.h"
#include "checks/places.h"
#include "journal/dtype.h"

namespace guard {
namespace {

// A failed call's kernel holds up its stream until the communicator is aborted.
bool is_open(const Call& call) {
  return runs_on_device(call) && (call.state == CallState::kPending || call.state == CallState::kFailed);
}

// Whether `call` cannot end until the member at `rank` has begun it. Small messages are buffered, so one that
// only sends may end alone.
bool receives_from(const Process& process, const Call& call, const GroupView& view, int own_rank, int rank) {
  if (call.op == Op::kSend ||
      (call.tensor.present != 0 && call.tensor.numel == 0 && call.op != Op::kAllToAll))
    return false;
  if (call.op == Op::kAllToAll) {
    const std::vector<int64_t> splits = process.splits_of(call, view.size());
    return !splits.empty() && splits[view.size() + rank] != 0;
  }
  if (call.peer == kNoPeer) return true;
  const bool to_root = call.op == Op::kReduce || call.op == Op::kGather || call.op == Op::kReduceScatter;
  return to_root ? own_rank == call.peer : rank == call.peer;
}

// A depth-first search over batches: the calls that one launch starts together.
class OrderSearch {
 public:
  OrderSearch(const Roster& roster, const Process& waiter) : roster_(roster), waiter_(waiter) {}

  DeviceNeed run(std::span<const uint64_t> serials) {
    for (const uint64_t serial : serials) {
      if (const Call* call = waiter_.call(serial); call != nullptr && is_open(*call))
        end_batch(waiter_, *call);
    }
    const bool certain = !certain_.is_met() || certain_.is_closed;
    possible_.is_unproven = true;
    if (certain) return {certain_, held_up_ != nullptr ? held_up_ : earliest_};
    return {possible_.is_met() ? Need{} : possible_, maybe_held_up_ != nullptr ? maybe_held_up_ : earliest_};
  }

 private:
  using Position = std::pair<uint32_t, uint64_t>;
  struct Batch {
    std::vector<const Call*> calls;
    enum { kUnseen, kEntered, kFree, kHeld } start = kUnseen;
    std::optional<bool> end_is_held;
  };

  std::map<Position, Batch>& batches_of(const Process& process) {
    const auto [entry, is_new] = batches_.try_emplace(&process);
    for (const Call& call : is_new ? std::span(process.calls) : std::span<const Call>()) {
      if (is_open(call) && call.launch != 0) entry->second[{call.stream, call.launch}].calls.push_back(&call);
    }
    return entry->second;
  }

  // Each of these returns whether it is certainly held up.
  bool start_batch(const Process& process, const Call& call) {
    auto& batches = batches_of(process);
    const auto own = batches.find({call.stream, call.launch});
    if (own == batches.end()) return false;
    Batch& batch = own->second;
    if (batch.start == Batch::kEntered) certain_.is_closed = certain_.is_cycle = true;
    if (batch.start != Batch::kUnseen) return batch.start != Batch::kFree;
    batch.start = Batch::kEntered;
    bool held = own != batches.begin() && std::prev(own)->first.first == call.stream &&
                end_batch(process, *std::prev(own)->second.calls.front());
    for (const uint64_t serial : call.after) {
      if (const Call* other = process.call(serial); other != nullptr && is_open(*other))
        held = end_batch(process, *other) || held;
    }
    batch.start = held ? Batch::kHeld : Batch::kFree;
    return held;
  }

  bool end_batch(const Process& process, const Call& member) {
    const auto found = batches_of(process).find({member.stream, member.launch});
    if (found == batches_of(process).end()) return end_call(process, member);
    Batch& batch = found->second;
    if (batch.end_is_held) return *batch.end_is_held;
    bool held = start_batch(process, member);
    // What lies behind a call that is held up changes nothing, and a hung job may have a thousand such calls.
    for (const Call* call : held ? std::span<const Call*>() : std::span(batch.calls))
      held = end_call(process, *call) || held;
    return *(batch.end_is_held = held);
  }

  bool end_call(const Process& process, const Call& call) {
    const bool is_own = &process == &waiter_;
    if (is_own) keep_earliest(earliest_, call);
    const GroupView* view = roster_.group(process, call.group);
    if (view == nullptr || call.number == kUnnumbered) return false;
    const int own_rank = process.group(call.group)->rank;
    bool held = false;
    for (int rank = 0; rank < view->size(); ++rank) {
      if (rank != own_rank && (!is_transfer(call.op) || rank == call.peer))
        held = await_member(process, call, *view, own_rank, rank) || held;
    }
    if (is_own && held) keep_earliest(held_up_, call);
    return held;
  }

  bool await_member(const Process& process, const Call& call, const GroupView& view, int own_rank, int rank) {
    const Process* member = view.process(rank);
    const Call* other = roster_.counterpart(view, own_rank, call, rank);
    bool certain = receives_from(process, call, view, own_rank, rank);
    if (member == nullptr) {
      certain = false;
    } else if (other == nullptr) {
      if (has_made_counterpart(view, own_rank, call, rank)) return false;
    } else if (other->state == CallState::kFinished) {
      return false;
    } else if (!roster_.is_running(*member)) {
      // It may have done its part first, unless this call has been seen to go on for long afterwards.
      certain = certain &&
                call.seen_pending - member->last_seen() >= kSettleTime / 2 + clock_slack(process, *member);
    } else {
      const bool held = certain && is_open(*other) && start_batch(*member, *other);
      if (held && certain_.is_closed && &process == &waiter_) add_once(certain_.processes, member);
      return held;
    }
    if (!certain && &process != &waiter_) return false;
    Need& need = certain ? certain_ : possible_;
    if (member == nullptr) {
      add_once(need.unobserved, view.record->is_default != 0 ? rank : -1);
    } else if (member == &waiter_) {
      need.is_closed = true;
    } else {
      add_once(need.processes, member);
    }
    if (!certain) keep_earliest(maybe_held_up_, call);
    return certain;
  }

  static void keep_earliest(const Call*& earliest, const Call& call) {
    if (earliest == nullptr || call.serial < earliest->serial) earliest = &call;
  }

  const Roster& roster_;
  const Process& waiter_;
  std::map<const Process*, std::map<Position, Batch>> batches_;
  Need certain_;
  Need possible_;
  const Call* earliest_ = nullptr;
  const Call* held_up_ = nullptr;
  const Call* maybe_held_up_ = nullptr;
};

// The oldest open collective on each of a process's groups.
std::vector<const Call*> first_open_calls(const Process& process) {
  std::vector<const Call*> calls;
  std::set<uint64_t> groups;
  for (const Call& call : process.calls) {
    if (is_open(call) && !is_transfer(call.op) && groups.insert(call.group).second) calls.push_back(&call);
  }
  return calls;
}

const Call* counterpart_in(const Roster& roster, const Process& process, const Call& call,
                           const Process& other) {
  const GroupView* view = roster.group(process, call.group);
  const Group* membership = other.group(call.group);
  if (view == nullptr || membership == nullptr || view->process(membership->rank) != &other) return nullptr;
  return roster.counterpart(*view, process.group(call.group)->rank, call, membership->rank);
}

Lines order_lines(const Roster& roster, const Process& process, const Call& first, const Call& second) {
  Lines lines;
  for (const Call* call : {&first, &second}) {
    lines.push_back(
        {fmt::format("    rank {} {} {}, at {}", process.rank(), call == &first ? "first" : "then ",
                     call_text(*call, roster.group(process, call->group)),
                     place_text(process, process.stack(call->stack)))});
  }
  return lines;
}

}  // namespace

DeviceNeed need_on_device(const Roster& roster, const Process& process, std::span<const uint64_t> serials) {
  return OrderSearch(roster, process).run(serials);
}

Lines crossed_order_lines(const Roster& roster) {
  for (const Process& process : roster.job().processes) {
    const std::vector<const Call*> calls = first_open_calls(process);
    for (const Process& other : roster.job().processes) {
      for (size_t later = 1; later < calls.size() && &other != &process; ++later) {
        const Call* their_second = counterpart_in(roster, process, *calls.front(), other);
        const Call* their_first = counterpart_in(roster, process, *calls[later], other);
        if (their_first == nullptr || their_second == nullptr || their_first->serial > their_second->serial)
          continue;
        Lines lines = {{}, {"  Two groups are used in crossed order:", true}};
        append(lines, order_lines(roster, process, *calls.front(), *calls[later]));
        append(lines, order_lines(roster, other, *their_first, *their_second));
        return lines;
      }
    }
  }
  return {};
}

}  // namespace guard
