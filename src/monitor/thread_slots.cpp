#include "monitor/thread_slots.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "journal/shared.h"
#include "journal/system.h"
#include "journal/writer.h"
#include "process/python_stack.h"
#include "process/recording.h"

namespace guard {
namespace {

constinit thread_local ThreadSlot* own_slot = nullptr;
constinit thread_local bool is_backend_thread = false;

void release_slot() {
  if (own_slot == nullptr) return;
  end_wait(*own_slot);
  shared::store(own_slot->tid, 0);
  own_slot = nullptr;
}

struct SlotReleaser {
  ~SlotReleaser() { release_slot(); }
};

// With every slot taken, the thread's waits go unseen. It then counts as free, which proves nothing.
ThreadSlot* claim_slot() {
  if (own_slot != nullptr) [[likely]]
    return own_slot;
  thread_local const SlotReleaser at_thread_exit;
  const auto tid = static_cast<int32_t>(syscall(SYS_gettid));
  for (ThreadSlot& slot : own_journal().threads) {
    if (int32_t vacant = 0; std::atomic_ref(slot.tid).compare_exchange_strong(vacant, tid))
      return own_slot = &slot;
  }
  return nullptr;
}

}  // namespace

void note_calling_thread() {
  if (!is_backend_thread) claim_slot();
}

void note_backend_thread() { is_backend_thread = true; }

void forget_thread_slot() { own_slot = nullptr; }

bool is_short_group_timeout(int64_t milliseconds) { return milliseconds > 0 && milliseconds <= 30'000; }

bool is_short_call_timeout(int64_t milliseconds) { return milliseconds > 0 && milliseconds < 300'000; }

WaitScope::WaitScope(WaitKind kind, uint64_t subject, bool short_deadline)
    : slot_(is_backend_thread && own_thread_state() == 0 ? nullptr : claim_slot()) {
  if (slot_ == nullptr) return;
  outer_ = *slot_;
  begin_wait(*slot_, kind, subject, short_deadline, rough_now());
}

WaitScope::~WaitScope() {
  if (slot_ == nullptr) return;
  if (outer_.since != 0) {
    begin_wait(*slot_, outer_.kind, outer_.subject, outer_.short_deadline != 0, outer_.since);
  } else if (is_backend_thread) {
    release_slot();
  } else {
    end_wait(*slot_);
  }
}

}  // namespace guard
