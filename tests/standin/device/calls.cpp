#include "device/calls.h"

#include <dlfcn.h>
#include <unistd.h>

#include <cstring>
#include <deque>
#include <mutex>

// Mirrored in site/standin.py.
struct StandinLoggedCall {
  int thread;
  const char* name;
  const char* caller;
  const char* library;
  bool synchronizes;
  bool waited;
};

namespace standin {
namespace {

struct CallLog {
  std::mutex mutex;
  std::deque<StandinLoggedCall> entries;
  size_t forgotten = 0;
};

CallLog& call_log() {
  static auto* log = new CallLog;
  return *log;
}

std::atomic<bool> logging = false;
std::atomic<uint32_t> last_correlation = 0;
thread_local Call* innermost_call = nullptr;

const char* library_at(const void* address) {
  Dl_info found{};
  if (dladdr(address, &found) == 0) return "";
  const char* slash = std::strrchr(found.dli_fname, '/');
  return slash == nullptr ? found.dli_fname : slash + 1;
}

void check_allowed_in_callback(const Api& api) {
  if (running_callback() == Callback::host_function) die("called from a host function", api.name);
  if (running_callback() == Callback::cupti &&
      (std::strstr(api.name, "Synchronize") == nullptr || std::strstr(api.name, "Event") != nullptr)) {
    die("called from a CUPTI callback", api.name);
  }
}

}  // namespace

Call::Call(const Api& called) : api(called), outer_(innermost_call) {
  if (api.domain != CUPTI_CB_DOMAIN_INVALID) check_allowed_in_callback(api);
  if (logging && api.caller != nullptr && (outer_ == nullptr || running_callback() == Callback::cupti)) {
    const StandinLoggedCall entry{gettid(), api.name, library_at(api.caller), api.library, false, false};
    const std::lock_guard lock(call_log().mutex);
    log_entry_ = call_log().forgotten + call_log().entries.size();
    call_log().entries.push_back(entry);
  }
  innermost_call = this;
  if (api.domain == CUPTI_CB_DOMAIN_INVALID) return;
  nested = outer_ != nullptr && outer_->correlation != 0;
  correlation = nested ? outer_->correlation : ++last_correlation;
  if (const Tracer* installed = tracer()) installed->call_entered(*this);
}

Call::~Call() { innermost_call = outer_; }

Status Call::finish(Status status) {
  result = status;
  if (const Tracer* installed = tracer()) installed->call_left(*this);
  return status;
}

uint32_t Call::current_correlation() { return innermost_call == nullptr ? 0 : innermost_call->correlation; }

void Call::note_synchronization(bool must_wait) {
  for (const Call* call = innermost_call; call != nullptr; call = call->outer_) {
    if (call->log_entry_ == SIZE_MAX) continue;
    const std::lock_guard lock(call_log().mutex);
    if (call->log_entry_ < call_log().forgotten) return;
    StandinLoggedCall& entry = call_log().entries[call->log_entry_ - call_log().forgotten];
    entry.synchronizes = true;
    entry.waited |= must_wait;
    return;
  }
}

std::atomic<const Tracer*>& tracer() {
  static std::atomic<const Tracer*> installed = nullptr;
  return installed;
}

Callback& running_callback() {
  thread_local Callback running = Callback::none;
  return running;
}

CuptiUsage& cupti_usage() {
  static CuptiUsage usage;
  return usage;
}

extern "C" bool standin_cupti_subscribed() { return cupti_usage().subscribed; }
extern "C" uint64_t standin_cupti_callbacks() { return cupti_usage().callbacks; }

extern "C" void standin_record_calls() {
  const std::lock_guard lock(call_log().mutex);
  call_log().forgotten += call_log().entries.size();
  call_log().entries.clear();
  logging = true;
}

extern "C" bool standin_logged_call(size_t index, StandinLoggedCall* entry) {
  const std::lock_guard lock(call_log().mutex);
  if (index >= call_log().entries.size()) return false;
  *entry = call_log().entries[index];
  return true;
}

}  // namespace standin
