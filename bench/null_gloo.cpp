// Takes Gloo's place under libguard, so that a collective costs nothing and only libguard's share is left.
//
// Preload it after libguard. One real all_reduce hands it the group, the tensor and the options. From then on
// it makes the same calls as Gloo does for a blocking all_reduce, and each goes through libguard's hook.
//
// With NULL_GLOO_UNCONNECTED set, groups do not connect and no work runs, so most of their ranks need not
// exist.
#include <dlfcn.h>

#include <array>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <vector>

#define GLOO "_ZN4c10d16ProcessGroupGloo"
#define ALL_REDUCE GLOO "9allreduceERSt6vectorIN2at6TensorESaIS3_EERKNS_16AllreduceOptionsE"
#define NEXT_TAG GLOO "7nextTagEv"
#define ENQUEUE                                                                                           \
  GLOO "7enqueueEN3c1013intrusive_ptrINS0_9AsyncWorkENS1_6detail34intrusive_target_default_null_typeIS3_" \
       "EEEE"
#define FINISH GLOO "9AsyncWork14finishWorkGlooEv"
#define CONNECT \
  "_ZN4gloo10rendezvous7Context15connectFullMeshESt10shared_ptrINS0_5StoreEERS2_INS_9transport6DeviceEE"
#define WAIT "_ZN4c10d4Work4waitENSt6chrono8durationIlSt5ratioILl1ELl1000EEEE"

#pragma GCC visibility push(default)
// On x86-64 the first argument and the result are the address of the returned work.
void* all_reduce(void* result, void* group, const std::vector<void*>& tensors,
                 const void* options) __asm__(ALL_REDUCE);
uint32_t next_tag(void* group) __asm__(NEXT_TAG);
void enqueue(void* group, void** work) __asm__(ENQUEUE);
void finish(void* work) __asm__(FINISH);
bool wait_for(void* work, int64_t timeout) __asm__(WAIT);
void connect_ranks(void* context, void* store, void* device) __asm__(CONNECT);
extern "C" double nanoseconds_per_call(int calls);
#pragma GCC visibility pop

namespace {

struct Captured {
  void* group = nullptr;
  std::vector<void*> tensors;
  std::array<uint64_t, 6> options{};
} captured;

bool measuring = false;
const bool kIsUnconnected = getenv("NULL_GLOO_UNCONNECTED") != nullptr;

template <class Function>
Function* in_torch(const char* name) {
  static auto* const address =
      reinterpret_cast<Function*>(dlsym(dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD), name));
  return address;
}

}  // namespace

void* all_reduce(void* result, void* group, const std::vector<void*>& tensors, const void* options) {
  if (!measuring) {
    captured.group = group;
    captured.tensors = tensors;
    memcpy(captured.options.data(), options, sizeof captured.options);
    return in_torch<decltype(all_reduce)>(ALL_REDUCE)(result, group, tensors, options);
  }
  next_tag(group);
  enqueue(group, &result);
  return result;
}

void connect_ranks(void* context, void* store, void* device) {
  if (!kIsUnconnected) in_torch<decltype(connect_ranks)>(CONNECT)(context, store, device);
}

uint32_t next_tag(void* group) { return in_torch<decltype(next_tag)>(NEXT_TAG)(group); }

void enqueue(void* group, void** work) {
  if (!measuring && !kIsUnconnected) in_torch<decltype(enqueue)>(ENQUEUE)(group, work);
}

void finish(void* work) {
  if (!measuring) in_torch<decltype(finish)>(FINISH)(work);
}

// The work ends while it is waited for, which is the costlier order for libguard.
bool wait_for(void* work, int64_t timeout) {
  if (!measuring) return in_torch<decltype(wait_for)>(WAIT)(work, timeout);
  finish(work);
  return true;
}

double nanoseconds_per_call(int calls) {
  std::array<uint64_t, 64> works{};
  measuring = true;
  const auto start = std::chrono::steady_clock::now();
  for (int call = 0; call < calls; ++call) {
    wait_for(
        all_reduce(&works[call % works.size()], captured.group, captured.tensors, captured.options.data()),
        0);
  }
  const std::chrono::duration<double, std::nano> elapsed = std::chrono::steady_clock::now() - start;
  measuring = false;
  return elapsed.count() / calls;
}
