#include "journal/run_directory.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstring>
#include <map>
#include <stdexcept>

#include "journal/options.h"
#include "journal/reader.h"
#include "journal/shared.h"
#include "journal/suppression_files.h"
#include "journal/system.h"
#include "journal/trust.h"

namespace guard {
namespace {

[[noreturn]] void fail(const std::string& path, const char* cause) {
  throw std::runtime_error(fmt::format("cannot record in {}: {}", path, cause));
}

// By which `guard status` finds the runs of a Slurm job.
std::string slurm_suffix() {
  const auto digits = [](const char* name) {
    const std::string value = environment_value(name);
    return value.substr(0, std::min<size_t>(value.find_first_not_of("0123456789"), 20));
  };
  const std::string job = digits("SLURM_JOB_ID");
  const std::string step = digits("SLURM_STEP_ID");
  return job.empty() ? "" : fmt::format("-slurm{}.{}", job, step.empty() ? "batch" : step);
}

void remove_run(const std::string& run, const std::vector<std::string>& names) {
  for (const std::string& name : names) unlink(fmt::format("{}/{}", run, name).c_str());
  rmdir(run.c_str());
}

// What finished runs may take together. In a container's /dev/shm, the job's DataLoader needs the rest.
uint64_t room_for_old_runs(const std::string& root) {
  constexpr uint64_t kPlenty = uint64_t{256} << 20;
  struct statvfs disk {};
  const bool is_short =
      statvfs(root.c_str(), &disk) == 0 && disk.f_blocks != 0 && disk.f_bavail * disk.f_frsize < kPlenty;
  return is_short ? disk.f_blocks / 8 * disk.f_frsize : UINT64_MAX;
}

// The torchrun that started a run's ranks and may yet restart them. Zero if it has ended.
pid_t live_launcher_of(const std::string& run) {
  for (const MappedJournal& journal : map_journals(run)) {
    const Identity& rank = journal->identity;
    if (rank.role == Role::kHelper || journal->placement.launcher != LauncherKind::kTorchrun ||
        rank.machine != machine_id())
      continue;
    const auto parent = task_status(rank.parent_pid);
    if (parent && parent->start_ticks <= rank.start_ticks) return rank.parent_pid;
  }
  return 0;
}

size_t count_with_suffix(const std::vector<std::string>& names, std::string_view suffix) {
  return std::ranges::count_if(names, [&](const std::string& name) { return name.ends_with(suffix); });
}

// Root lists other users' runs too, but only to read them.
std::vector<std::string> list_own_runs(const std::string& root) {
  std::vector<std::string> runs = list_runs(root);
  std::erase_if(runs, is_usurped);
  return runs;
}

// With the links followed in as much of it as exists.
std::string resolved_path(const std::string& path) {
  std::array<char, PATH_MAX> real{};
  for (size_t end = path.size(); end != 0 && end != std::string::npos; end = path.rfind('/', end - 1)) {
    if (realpath(path.substr(0, end).c_str(), real.data()) != nullptr) return real.data() + path.substr(end);
  }
  return path;
}

// Each writer locks its journal. The lock belongs to the mapping, so it goes when the process does.
bool is_being_written(const std::string& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
  // Failing to open it, for want of descriptors say, is no proof of death.
  if (descriptor < 0) return errno != ENOENT;
  struct flock whole = {.l_type = F_RDLCK, .l_whence = SEEK_SET};
  const bool locked = fcntl(descriptor, F_OFD_GETLK, &whole) == 0 && whole.l_type != F_UNLCK;
  close(descriptor);
  return locked;
}

bool is_making_world(const Journal& journal) {
  Bookings bookings{};
  shared::copy(bookings, journal.bookings);
  const Booking latest = std::ranges::max(bookings.bookings, {}, &Booking::taken);
  return latest.is_default != 0 && latest.made == 0;
}

// A rank that two processes of one launch claim is a fault of that job, and no sign of another.
bool is_rival_in_same_launch(const Journal& other, const Journal& self) {
  const Placement& theirs = other.placement;
  const bool has_other_place =
      theirs.launcher == self.placement.launcher && theirs.rank != self.placement.rank;
  return other.identity.machine == self.identity.machine && liveness_of(other.identity) == Liveness::kAlive &&
         other.identity.parent_pid == self.identity.parent_pid && (has_other_place || is_making_world(other));
}

// The same address serves one job after another. A run is this job's only if one of its ranks has been
// alive during this process's life, and no other process has already played this rank in it.
bool may_join(const std::string& run, const Journal& journal) {
  const Identity& self = journal.identity;
  bool overlaps = false;
  for (const MappedJournal& member : map_journals(run)) {
    const Identity& other = member->identity;
    if (other.role != Role::kRank || other.rendezvous != self.rendezvous || other.host != self.host ||
        is_same_process(other, self))
      continue;
    if (self.rank >= 0 && other.rank == self.rank && other.joined != 0 &&
        !is_rival_in_same_launch(*member, journal))
      return false;
    overlaps = overlaps || liveness_of(*member, run) != Liveness::kGone ||
               (other.joined == 0 && other.machine == self.machine && other.parent_pid == self.parent_pid &&
                std::max(member->vitals.heartbeat, member->ending.time) >= self.started);
  }
  return overlaps;
}

}  // namespace

// A mapping of one of these can stall the job or raise SIGBUS when the server is slow or away.
bool is_network_file_system(const std::string& path) {
  constexpr auto kTypes = std::to_array<uint32_t>({
      0x6969,      // NFS
      0x0bd00bd0,  // Lustre
      0x47504653,  // GPFS
      0x19830326,  // BeeGFS
      0x00c36400,  // Ceph
      0xff534d42,  // CIFS
      0xfe534d42,  // SMB2
      0x65735546,  // FUSE
      0x18031977,  // Weka
      0xaad7aaea,  // PanFS
  });
  struct statfs status {};
  return statfs(path.c_str(), &status) == 0 &&
         std::ranges::find(kTypes, static_cast<uint32_t>(status.f_type)) != kTypes.end();
}

// Runs with findings have an allowance of their own, so that healthy runs cannot push them out. The latest of
// each kind stays however small the disk is. So does the earliest of a launch that goes on: its later
// attempts often fail only because that one did.
void remove_old_runs(const std::string& root) {
  constexpr int kKeptOfEachKind = 10;
  const uint64_t room_of_each_kind = room_for_old_runs(root) / 2;
  std::array<int, 2> seen{};
  std::array<uint64_t, 2> bytes{};
  std::array<std::map<pid_t, std::string>, 2> earliest_of_launch;
  for (std::string run : list_own_runs(root)) {
    const std::vector<std::string> names = list_directory(run);
    const size_t kind = count_with_suffix(names, kFindingSuffix) != 0 ? 1 : 0;
    bytes[kind] += count_with_suffix(names, kJournalSuffix) * sizeof(Journal);
    const bool fits =
        ++seen[kind] == 1 || (seen[kind] <= kKeptOfEachKind && bytes[kind] <= room_of_each_kind);
    if (fits || !std::ranges::all_of(names, is_run_file)) continue;
    const auto in_use = [&](const MappedJournal& journal) {
      return liveness_of(*journal, run) != Liveness::kGone;
    };
    if (std::ranges::any_of(map_journals(run), in_use)) continue;
    // Runs come newest first, so this one is spared in place of a later one.
    if (const pid_t launcher = live_launcher_of(run)) std::swap(run, earliest_of_launch[kind][launcher]);
    if (!run.empty()) remove_run(run, list_directory(run));
  }
}

void remove_run_if_bare(const std::string& run) {
  const std::vector<std::string> names = list_directory(run);
  const auto is_bookkeeping = [](const std::string& name) {
    return name == kSwitchboardName || name == kNotebookName || name == kSuppressionsName ||
           name.ends_with(kBulletinSuffix);
  };
  if (std::ranges::all_of(names, is_bookkeeping)) remove_run(run, names);
}

std::string prepare_directory(const std::string& directory) {
  const auto refuse_planted_link = [&] {
    if (const std::string link = find_planted_link(directory); !link.empty())
      fail(directory,
           fmt::format("{} is a link that belongs to another user (if you trust it, give {} instead)", link,
                       resolved_path(directory))
               .c_str());
  };
  refuse_planted_link();
  for (size_t slash = 0; slash != std::string::npos;) {
    slash = directory.find('/', slash + 1);
    const std::string part = directory.substr(0, slash);
    if (mkdir(part.c_str(), 0700) != 0 && errno != EEXIST && access(part.c_str(), F_OK) != 0) {
      fail(directory, strerror(errno));
    }
  }
  // One may have come while the directories were being made.
  refuse_planted_link();
  struct stat link {};
  struct stat target {};
  std::array<char, PATH_MAX> absolute{};
  const std::string named = directory.substr(0, std::max<size_t>(directory.find_last_not_of('/') + 1, 1));
  if (lstat(named.c_str(), &link) != 0 || stat(named.c_str(), &target) != 0 ||
      realpath(named.c_str(), absolute.data()) == nullptr) {
    fail(directory, strerror(errno));
  }
  if (!S_ISDIR(target.st_mode)) fail(directory, "it is not a directory");
  // Whoever owns the directory, or a link to it, could swap the evidence or redirect the writes.
  if (!has_trusted_owner(link) || !has_trusted_owner(target)) fail(directory, "it belongs to another user");
  if (access(absolute.data(), W_OK | X_OK) != 0) fail(directory, strerror(errno));
  return absolute.data();
}

std::string prepare_root(const std::string& directory) {
  std::string root = prepare_directory(directory);
  if (!is_network_file_system(root)) return root;
  root = prepare_directory(default_directory());
  if (is_network_file_system(root)) fail(root, "it is on a network file system");
  return root;
}

RootLock::RootLock(const std::string& root)
    : descriptor_(open(fmt::format("{}/.lock-{}", root, geteuid()).c_str(),
                       O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600)) {
  if (struct stat file{}; fstat(descriptor_, &file) != 0 || !has_trusted_owner(file)) return;
  // A holder that has been suspended must not hold up this job, so the wait is bounded.
  const Nanos deadline = now() + 2 * kSecond;
  struct flock whole = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
  while (descriptor_ >= 0 && fcntl(descriptor_, F_SETLK, &whole) != 0 &&
         (errno == EAGAIN || errno == EACCES) && now() < deadline) {
    sleep_for(kMillisecond);
  }
}

RootLock::~RootLock() {
  if (descriptor_ >= 0) close(descriptor_);
}

std::optional<Ancestor> find_guarded_ancestor(const std::string& root) {
  const std::vector<std::string> runs = list_runs(root);
  Identity wanted{.machine = machine_id()};
  wanted.pid = getppid();
  while (const auto status = task_status(wanted.pid)) {
    wanted.start_ticks = status->start_ticks;
    for (const std::string& run : runs) {
      std::string problem;
      const MappedJournal journal = map_journal(journal_path(run, wanted), problem);
      if (journal) return Ancestor{run, journal->identity};
    }
    wanted.pid = status->parent;
  }
  return std::nullopt;
}

std::optional<std::string> find_job_run(const std::string& root, const Journal& self) {
  for (const std::string& run : list_own_runs(root)) {
    if (may_join(run, self)) return run;
  }
  return std::nullopt;
}

std::string make_run(const std::string& root) {
  remove_old_runs(root);
  const Nanos wall = read_clock(CLOCK_REALTIME);
  const time_t seconds = wall / kSecond;
  tm utc{};
  gmtime_r(&seconds, &utc);
  std::string run = fmt::format("{}/{}{}{:02}{:02}-{:02}{:02}{:02}.{:03}-{}", root, kRunPrefix,
                                utc.tm_year + 1900, utc.tm_mon + 1, utc.tm_mday, utc.tm_hour, utc.tm_min,
                                utc.tm_sec, wall % kSecond / kMillisecond, getpid());
  while (mkdir((run + slurm_suffix()).c_str(), 0700) != 0) {
    if (errno != EEXIST) fail(root, strerror(errno));
    run += '+';
  }
  return run + slurm_suffix();
}

void remove_old_helpers(const std::string& run, size_t kept) {
  std::vector<Identity> ended;
  for (const MappedJournal& journal : map_journals(run)) {
    const Identity& identity = journal->identity;
    if (identity.role == Role::kHelper && liveness_of(*journal, run) == Liveness::kGone)
      ended.push_back(identity);
  }
  std::ranges::sort(ended, std::greater(), &Identity::started);
  for (size_t i = kept; i < ended.size(); ++i) unlink(journal_path(run, ended[i]).c_str());
}

// Processes in two containers may have the same pid and start at the same moment.
std::string journal_path(const std::string& run, const Identity& identity) {
  return fmt::format("{}/{}-{}-{:08x}{}", run, identity.pid, identity.start_ticks,
                     static_cast<uint32_t>(identity.machine), kJournalSuffix);
}

Liveness liveness_of(const Journal& journal, const std::string& run) {
  if (journal.identity.machine == machine_id()) return liveness_of(journal.identity);
  return is_being_written(journal_path(run, journal.identity)) ? Liveness::kAlive : Liveness::kGone;
}

Liveness liveness_of_peer(const Journal& journal, const std::string& run) {
  const Liveness liveness = liveness_of(journal, run);
  const bool has_no_lock_to_ask = liveness == Liveness::kGone && journal.identity.machine != machine_id() &&
                                  access(journal_path(run, journal.identity).c_str(), F_OK) != 0;
  const bool may_be_running = shared::load(journal.ending.kind) == EndKind::kNone &&
                              shared::load(journal.identity.role) == Role::kRank;
  return has_no_lock_to_ask && may_be_running ? Liveness::kAlive : liveness;
}

void restore_run(const std::string& run) {
  try {
    if (!run.empty() && access(run.c_str(), F_OK) != 0) {
      prepare_directory(run.substr(0, run.rfind('/')));
      prepare_directory(run);
    }
  } catch (const std::runtime_error&) {
    // The finding is printed all the same.
  }
}

void move_to_file(Journal& journal, const std::string& path) {
  // Going past the limit would raise SIGXFSZ.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < sizeof(Journal)) {
    fail(path, "the file size limit (ulimit -f) is too low");
  }
  const std::string partial = path + ".partial";
  const int descriptor = open(partial.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (descriptor < 0) fail(path, strerror(errno));
  struct flock whole = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
  fcntl(descriptor, F_OFD_SETLK, &whole);
  // Every byte is written now: a store into a hole of a file on a full disk raises SIGBUS.
  const bool moved = write_all(descriptor, {reinterpret_cast<const char*>(&journal), sizeof journal}) &&
                     mmap(&journal, sizeof journal, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
                          descriptor, 0) != MAP_FAILED &&
                     rename(partial.c_str(), path.c_str()) == 0;
  const int error = errno;
  close(descriptor);
  if (moved) return;
  unlink(partial.c_str());
  fail(path, strerror(error));
}

}  // namespace guard
