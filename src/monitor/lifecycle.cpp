#include "monitor/lifecycle.h"

#include <pthread.h>
#include <unistd.h>

#include "journal/reader.h"
#include "journal/run_directory.h"
#include "monitor/backward.h"
#include "monitor/census.h"
#include "monitor/communicators.h"
#include "monitor/faults.h"
#include "monitor/gpu.h"
#include "monitor/graphs.h"
#include "monitor/groups.h"
#include "monitor/index_ring.h"
#include "monitor/last_words.h"
#include "monitor/link.h"
#include "monitor/membership.h"
#include "monitor/peers.h"
#include "monitor/signals.h"
#include "monitor/state.h"
#include "monitor/streams.h"
#include "monitor/thread_slots.h"
#include "monitor/watchdog.h"
#include "process/python_stack.h"
#include "process/recording.h"
#include "process/tensor.h"

namespace guard {

constinit std::atomic<Phase> phase = Phase::kAsleep;
constinit std::atomic<bool> torch_is_present = false;

namespace {

constinit thread_local bool holds_unwinding = false;

// The child may be a DataLoader worker, whose faults belong in this process's run.
void before_fork() {
  if (is_awake()) record_unless_helper();
  holds_unwinding = unwinding_mutex().try_lock_for(std::chrono::seconds(1));
}

void after_fork_in_parent() {
  if (holds_unwinding) unwinding_mutex().unlock();
}

// The child must not write to its parent's journal, and any lock that it inherited may be held for ever.
void after_fork_in_child() {
  new (&unwinding_mutex()) std::timed_mutex;
  if (phase.exchange(Phase::kOff) != Phase::kAwake) return;
  forget_groups();
  forget_peers();
  forget_watchdog();
  forget_link();
  forget_thread_slot();
  forget_prepared_fault();
  forget_backward_passes();
  forget_gpu_use();
  forget_streams();
  forget_communicators();
  forget_graphs();
  drop_index_ring();
  if (!reset_recording()) return;
  shielded([] {
    const State& parent = state();
    replace_state(new State{
        .options = parent.options, .pid = getpid(), .forked_from = parent.pid, .root = parent.root});
    own_journal().identity.role = Role::kHelper;
    phase = Phase::kAwake;
  });
}

void choose_root(State& own) {
  for (const std::string& directory : {own.options.directory, default_directory()}) {
    try {
      own.root = prepare_root(directory);
      const std::vector<std::string> runs = list_runs(own.root);
      if (!runs.empty()) own.latest_run = runs.front();
      return;
    } catch (const std::runtime_error& error) {
      const bool has_fallback = directory != default_directory();
      own.options.complaints.push_back(
          std::string(has_fallback ? "GUARD_DIR is ignored: " : "") + error.what() +
          (has_fallback ? "; using " + default_directory() : "; set GUARD_DIR to compare ranks"));
      if (!has_fallback) return;
    }
  }
}

bool start() {
  replace_state(new State{.options = parse_options(environ), .pid = getpid()});
  State& own = state();
  if (own.options.mode == Mode::kOff) return false;

  if (!reset_recording()) throw std::bad_alloc();
  align_clocks();
  prepare_python_stacks();
  describe_process();
  choose_root(own);
  shielded([] {
    if (join_from_environment()) start_watchdog();
  });
  if (!own.options.complaints.empty() && speaks_for_job()) {
    for (const std::string& complaint : own.options.complaints) warn(complaint);
  }
  watch_exceptions();
  watch_exit();
  watch_signals();
  pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
  return true;
}

}  // namespace

// Another thread that comes by meanwhile only forwards its call.
bool wake_up() {
  Phase expected = Phase::kAsleep;
  if (phase.load(std::memory_order_relaxed) != expected ||
      !phase.compare_exchange_strong(expected, Phase::kOff))
    return false;
  shielded([] {
    if (start()) phase = Phase::kAwake;
  });
  return is_awake();
}

// Nothing of PyTorch's may be looked up before this, since a miss is remembered.
bool meet_torch() {
  if (torch_is_present.exchange(true)) return is_awake();
  if (!can_read_tensors()) {
    phase = Phase::kOff;
    shielded([] {
      if (parse_options(environ).mode != Mode::kOff && speaks_for_job())
        warn("this PyTorch is not supported, so every check is off; see `guard doctor`");
    });
  }
  return is_awake() || wake_up();
}

}  // namespace guard
