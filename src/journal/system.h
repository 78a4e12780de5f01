// The few facts about the machine and its processes that journals are stamped with and judged by.
#pragma once

#include <sys/types.h>

#include <ctime>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "journal/snapshot.h"

namespace guard {

inline Nanos read_clock(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return time.tv_sec * kSecond + time.tv_nsec;
}

inline Nanos now() { return read_clock(CLOCK_BOOTTIME); }

// A few milliseconds behind now() at most, and several times cheaper. The two clocks part when the machine
// sleeps, so a process that uses this calls align_clocks() regularly.
Nanos rough_now();
void align_clocks();

void sleep_for(Nanos duration);

// Gives up after `patience`. Async-signal-safe if `is_done` is.
template <class Test>
void wait_until(Test is_done, Nanos patience) {
  for (const Nanos start = now(); !is_done() && now() - start < patience;) sleep_for(kMillisecond);
}

// A counter that threads and processes sleep on. Ringing is async-signal-safe. The wait is timed by the
// monotonic clock, and returns early if anyone has rung since the counter had the value `seen`.
void ring_bell(uint32_t& bell);
void await_bell(const uint32_t& bell, uint32_t seen, Nanos longest);

// gettid(2), which glibc has only since 2.30.
pid_t thread_id();

std::optional<std::string> read_file(const std::string& path, size_t limit = size_t{16} << 20);

// Async-signal-safe. One write(2), unless the descriptor takes less.
bool write_all(int descriptor, std::string_view bytes);
void write_to_stderr(std::string_view text);
// A reader sees the old content or the new, and never a part. The file is private to its owner.
bool replace_file(const std::string& path, std::string_view bytes);

// Sorted, without "." and "..". Empty if it cannot be read.
std::vector<std::string> list_directory(const std::string& path);

struct TaskStatus {
  char state = '?';
  pid_t parent = 0;
  bool exiting = false;
  uint64_t start_ticks = 0;
  Nanos cpu = 0;
  uint64_t resident_bytes = 0;
  std::string name;
};

// Of a process, or of one of its threads if `tid` is given.
std::optional<TaskStatus> task_status(pid_t pid, pid_t tid = 0);

Nanos ticks_to_nanos(uint64_t ticks);
std::string environment_value(const std::string& name);  // empty if it is not set
int number_variable(const std::string& name);            // -1 if it is not a number
bool has_argument(std::string_view word);                // on this process's command line
std::string host_name();
uint64_t machine_id();
// By its pid, so a process in another pid namespace is gone.
Liveness liveness_of(const Identity& identity);

// Differs between any two calls, in any process on any machine.
uint64_t unique_number();

}  // namespace guard
