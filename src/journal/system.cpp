#include "journal/system.h"

#include <dirent.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <linux/futex.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <sys/random.h>
#include <algorithm>
#include <atomic>
#include <cerrno>
#include <charconv>
#include <climits>
#include <csignal>
#include <cstdlib>

#include "journal/hash.h"
#include "journal/shared.h"
#include "journal/standard_error.h"

namespace guard {

namespace {

constinit std::atomic<Nanos> time_asleep = 0;

}  // namespace

Nanos rough_now() { return read_clock(CLOCK_MONOTONIC_COARSE) + time_asleep.load(std::memory_order_relaxed); }

void align_clocks() {
  const Nanos since_boot = now();
  time_asleep.store(std::max<Nanos>(since_boot - read_clock(CLOCK_MONOTONIC), 0), std::memory_order_relaxed);
}

void sleep_for(Nanos duration) {
  timespec left{duration / kSecond, duration % kSecond};
  while (nanosleep(&left, &left) != 0 && errno == EINTR) {
  }
}

void ring_bell(uint32_t& bell) {
  shared::add(bell, 1);
  syscall(SYS_futex, &bell, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

void await_bell(const uint32_t& bell, uint32_t seen, Nanos longest) {
  const timespec timeout{longest / kSecond, longest % kSecond};
  if (longest > 0) syscall(SYS_futex, &bell, FUTEX_WAIT, seen, &timeout, nullptr, 0);
}

pid_t thread_id() { return static_cast<pid_t>(syscall(SYS_gettid)); }

std::optional<std::string> read_file(const std::string& path, size_t limit) {
  // A named pipe where a file was expected must not block the reader.
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return std::nullopt;
  struct stat status {};
  ssize_t got = fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode) ? 0 : -1;
  std::string content;
  std::array<char, 4096> block{};
  while (got >= 0 && content.size() < limit && (got = read(descriptor, block.data(), block.size())) > 0) {
    content.append(block.data(), got);
  }
  close(descriptor);
  if (got < 0) return std::nullopt;
  return content;
}

bool write_all(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor, bytes.data(), bytes.size());
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) return false;
    bytes.remove_prefix(written);
  }
  return true;
}

// A closed pipe must not end a process that would otherwise never have written to it.
void write_to_stderr(std::string_view text) {
  if (!is_stderr_still_there()) return;
  sigset_t pipe_signal;
  sigset_t before;
  sigemptyset(&pipe_signal);
  sigaddset(&pipe_signal, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &pipe_signal, &before);
  if (write_all(STDERR_FILENO, text)) {
    note_written_to_stderr(text);
  } else if (const timespec at_once{}; errno == EPIPE) {
    sigtimedwait(&pipe_signal, nullptr, &at_once);
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

bool replace_file(const std::string& path, std::string_view bytes) {
  const std::string draft = fmt::format("{}.{:x}.partial", path, unique_number());
  const int descriptor = open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (descriptor < 0) return false;
  const bool written = write_all(descriptor, bytes);
  if (close(descriptor) == 0 && written && rename(draft.c_str(), path.c_str()) == 0) return true;
  unlink(draft.c_str());
  return false;
}

uint64_t unique_number() {
  uint64_t random = 0;
  if (getrandom(&random, sizeof random, GRND_NONBLOCK) != sizeof random) random = machine_id();
  return hash_of(random, read_clock(CLOCK_REALTIME), thread_id());
}

std::vector<std::string> list_directory(const std::string& path) {
  std::vector<std::string> names;
  DIR* directory = opendir(path.c_str());
  if (directory == nullptr) return names;
  while (const dirent* entry = readdir(directory)) {
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
  }
  closedir(directory);
  std::ranges::sort(names);
  return names;
}

std::optional<TaskStatus> task_status(pid_t pid, pid_t tid) {
  const auto text = read_file(tid == 0 ? fmt::format("/proc/{}/stat", pid)
                                       : fmt::format("/proc/{}/task/{}/stat", pid, tid));
  // The name may itself hold spaces and brackets.
  const size_t name_end = text ? text->rfind(") ") : std::string::npos;
  if (name_end == std::string::npos || name_end + 3 > text->size()) return std::nullopt;

  std::array<uint64_t, 25> field{};  // numbered as in proc(5)
  const char* cursor = text->c_str() + name_end + 3;
  for (size_t i = 4; i < field.size(); ++i) {
    char* end = nullptr;
    field[i] = strtoull(cursor, &end, 10);
    cursor = end;
  }
  constexpr uint64_t kExitingFlag = 0x4;
  const size_t name_start = text->find('(') + 1;
  return TaskStatus{.state = (*text)[name_end + 2],
                    .parent = static_cast<pid_t>(field[4]),
                    .exiting = (field[9] & kExitingFlag) != 0,
                    .start_ticks = field[22],
                    .cpu = ticks_to_nanos(field[14] + field[15]),
                    .resident_bytes = field[24] * getpagesize(),
                    .name = text->substr(name_start, name_end - name_start)};
}

Nanos ticks_to_nanos(uint64_t ticks) { return static_cast<Nanos>(ticks) * (kSecond / sysconf(_SC_CLK_TCK)); }

std::string environment_value(const std::string& name) {
  const char* value = getenv(name.c_str());
  return value != nullptr ? value : "";
}

bool has_argument(std::string_view word) {
  return read_file("/proc/self/cmdline").value_or("").find(fmt::format("{0}{1}{0}", '\0', word)) !=
         std::string::npos;
}

int number_variable(const std::string& name) {
  const std::string text = environment_value(name);
  int number = -1;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc{} && end == text.data() + text.size() ? number : -1;
}

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

uint64_t machine_id() {
  struct stat pid_namespace {};
  stat("/proc/self/ns/pid", &pid_namespace);
  // A forked child may be in another namespace, but not in another boot.
  static constinit std::atomic<uint64_t> boot = 0;
  if (boot == 0) {
    const auto text = read_file("/proc/sys/kernel/random/boot_id");
    if (!text) return hash_of(std::string_view(), pid_namespace.st_ino);
    boot = hash_of(std::string_view(*text));
  }
  return mix(boot, pid_namespace.st_ino);
}

Liveness liveness_of(const Identity& identity) {
  if (identity.machine != machine_id()) return Liveness::kGone;
  const auto status = task_status(identity.pid);
  if (!status) {
    // Failing to open /proc, for want of descriptors say, is no proof of death.
    return access(fmt::format("/proc/{}", identity.pid).c_str(), F_OK) == 0 ? Liveness::kAlive
                                                                            : Liveness::kGone;
  }
  if (status->start_ticks != identity.start_ticks || status->exiting || status->state == 'Z') {
    return Liveness::kGone;
  }
  return status->state == 'T' || status->state == 't' ? Liveness::kStopped : Liveness::kAlive;
}

}  // namespace guard
