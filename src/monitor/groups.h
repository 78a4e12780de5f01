// The process groups that are alive in this process, and the peers' journals for each.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "journal/layout.h"
#include "process/store.h"

namespace guard {

// Numbers the messages of each (peer, direction, tag), in bounded memory.
class TransferCounter {
 public:
  // kUnnumbered once the order can no longer be known.
  uint64_t next(Op op, int32_t peer, int32_t tag);

 private:
  struct Channel {
    uint64_t key;
    uint64_t count;
  };
  static constexpr size_t kChannels = 4096;

  Channel* find(uint64_t key, bool add);

  std::mutex mutex_;
  std::vector<Channel> channels_;
  size_t used_ = 0;
  bool order_unknown_ = false;
};

struct LiveGroup {
  const void* backend = nullptr;
  Group* record = nullptr;
  std::vector<const Journal*> peers;  // by rank in the group; null for this rank and for unobserved ones
  bool short_timeout = false;
  std::atomic<bool> has_failed = false;  // a call has failed, so the ranks' numbers may be out of step
  std::atomic<bool> reported = false;
  TransferCounter transfers;
};

// Null if the group is not watched, as when it has one rank.
LiveGroup* begin_group(const void* backend, const StorePath& store, int rank, int size, int64_t timeout_ms);
void connect_group(LiveGroup& group);
void end_group(const void* backend);

LiveGroup* find_group(const void* backend);
void note_group_failure(uint64_t key);
void forget_groups();

}  // namespace guard
