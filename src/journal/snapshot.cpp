#include "journal/snapshot.h"

#include <algorithm>

#include "journal/shared.h"

namespace guard {
namespace {

// Far above any real job. It keeps a damaged journal from making the reader allocate without end.
constexpr int32_t kLargestGroup = 1 << 20;

bool splits_survive(const Call& call, uint64_t count, uint64_t written) {
  return call.splits_end >= count && call.splits_end <= written &&
         written - call.splits_end + count <= Journal::kSplits;
}

void copy_census(Census& to, const Census& from) {
  constexpr int kAttempts = 3;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    if (shared::read(from, to) && to.count <= Census::kCapacity) return;
  }
  to = {};
}

void copy_threads(Process& process, const Journal& journal) {
  for (const ThreadSlot& slot : journal.threads) {
    ThreadSlot thread{};
    shared::copy(thread, slot);
    if (thread.tid == 0) continue;
    if (thread.since == 0 || shared::load(slot.since) != thread.since) {
      thread = {.since = 0, .subject = 0, .tid = thread.tid, .kind = WaitKind::kNone};
    }
    process.threads.push_back(thread);
  }
}

void copy_calls(Process& process, const Journal& journal) {
  const uint64_t used = std::min<uint64_t>(process.counters.calls + 1, Journal::kCalls);
  process.calls.reserve(used);
  for (uint64_t slot = 0; slot < used; ++slot) {
    if (Call call{}; shared::read(journal.calls[slot], call)) process.calls.push_back(call);
  }
  std::ranges::sort(process.calls, {}, &Call::serial);
  process.splits.resize(std::min<uint64_t>(process.counters.splits, Journal::kSplits));
  for (size_t i = 0; i < process.splits.size(); ++i) process.splits[i] = shared::load(journal.splits[i]);
}

// The counts are read after the events, so that they cover every stack that an event names.
void copy_stacks(Process& process, const Journal& journal) {
  process.nodes.resize(std::min(shared::load(journal.counters.nodes), Journal::kNodes));
  for (StackId id = 1; id < process.nodes.size(); ++id) {
    shared::copy(process.nodes[id], journal.nodes[id]);
    if (process.nodes[id].parent >= id) process.nodes[id].parent = 0;
  }
  process.strings.assign(journal.strings.data(),
                         std::min(shared::load(journal.counters.string_bytes), Journal::kStringBytes));
}

}  // namespace

const Group* Process::group(uint64_t key) const {
  const auto found = std::ranges::find(groups, key, &Group::key);
  return found == groups.end() ? nullptr : &*found;
}

const Call* Process::call(uint64_t serial) const {
  const auto found = std::ranges::lower_bound(calls, serial, {}, &Call::serial);
  return found != calls.end() && found->serial == serial ? &*found : nullptr;
}

const char* Process::string_at(uint32_t offset) const {
  return offset < strings.size() ? strings.c_str() + offset : "";
}

std::string Process::site_name(StackId id) const {
  return id != 0 && id < nodes.size() ? string_at(nodes[id].function) : "";
}

Stack Process::stack(StackId id) const {
  Stack frames;
  for (; id != 0 && id < nodes.size(); id = nodes[id].parent) {
    const StackNode& node = nodes[id];
    if (node.file != 0) frames.push_back({string_at(node.file), string_at(node.function), node.line});
  }
  std::reverse(frames.begin(), frames.end());
  return frames;
}

std::vector<int64_t> Process::splits_of(const Call& call, int group_size) const {
  const uint64_t count = uint64_t{2} * group_size;
  if (!splits_survive(call, count, counters.splits)) return {};
  std::vector<int64_t> elements;
  for (uint64_t at = call.splits_end - count; at < call.splits_end; ++at) {
    if (at % Journal::kSplits >= splits.size()) return {};
    elements.push_back(splits[at % Journal::kSplits]);
  }
  return elements;
}

Nanos Process::last_seen() const {
  Nanos seen = std::max({identity.started, vitals.heartbeat, ending.time, ending.exception_time});
  for (const Call& call : calls) seen = std::max({seen, call.issued, call.ended});
  return seen;
}

bool read_splits(const Journal& journal, const Call& call, int group_size, std::vector<int64_t>& elements) {
  const uint64_t count = uint64_t{2} * group_size;
  if (call.splits_end < count) return false;
  elements.resize(count);
  for (uint64_t i = 0; i < count; ++i) {
    elements[i] = shared::load(journal.splits[(call.splits_end - count + i) % Journal::kSplits]);
  }
  return splits_survive(call, count, shared::load(journal.counters.splits));
}

Process take_snapshot(const Journal& journal) {
  Process process;
  shared::copy(process.identity, journal.identity);
  process.identity.world_size = std::clamp(process.identity.world_size, 0, kLargestGroup);
  shared::copy(process.verdicts, journal.verdicts);
  shared::copy(process.vitals, journal.vitals);
  shared::copy(process.ending, journal.ending);
  if (Fault fault{}; shared::read(journal.fault, fault)) process.fault = fault;
  copy_census(process.census, journal.census);
  copy_census(process.inspection, journal.inspection);
  copy_threads(process, journal);
  for (const Group& slot : journal.groups) {
    Group group{};
    if (!shared::read(slot, group)) continue;
    if (group.rank >= 0 && group.rank < group.size && group.size <= kLargestGroup) {
      process.groups.push_back(group);
    }
  }
  shared::copy(process.counters, journal.counters);
  copy_calls(process, journal);
  // Splits written during the copy may have replaced older ones.
  process.counters.splits = shared::load(journal.counters.splits);
  copy_stacks(process, journal);
  return process;
}

}  // namespace guard
