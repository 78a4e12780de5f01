#include "journal/reader.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "journal/run_directory.h"
#include "journal/system.h"

namespace guard {
namespace {

// `size` becomes that of a journal in the file's format.
std::string find_problem(int descriptor, size_t& size) {
  struct stat status {};
  if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode)) return "not a regular file";
  Identity identity{};
  const ssize_t got = pread(descriptor, &identity, sizeof identity, 0);
  if (got > 0 && memcmp(&identity, kJournalMagic.data(), std::min<size_t>(got, kJournalMagic.size())) != 0) {
    return "not a libguard journal";
  }
  if (got == sizeof identity && (identity.version == 0 || identity.version > kFormatVersion)) {
    return fmt::format("journal format {}, and this libguard reads formats 1 to {}", identity.version,
                       kFormatVersion);
  }
  size = identity.version == 1 ? kFormat1Bytes : sizeof(Journal);
  // Reading a mapping past the end of its file raises SIGBUS.
  if (static_cast<size_t>(status.st_size) < size) {
    return fmt::format("truncated: {} of {} bytes", status.st_size, size);
  }
  return "";
}

// What an older format lacks reads as zeros.
void* map_whole(int descriptor, size_t size) {
  if (size == sizeof(Journal)) return mmap(nullptr, size, PROT_READ, MAP_SHARED, descriptor, 0);
  void* memory = mmap(nullptr, sizeof(Journal), PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED || mmap(memory, size, PROT_READ, MAP_SHARED | MAP_FIXED, descriptor, 0) == memory)
    return memory;
  munmap(memory, sizeof(Journal));
  return MAP_FAILED;
}

}  // namespace

MappedJournal map_journal(const std::string& path, std::string& problem) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
  if (descriptor < 0) {
    problem = errno == ELOOP ? "a symbolic link" : strerror(errno);
    return nullptr;
  }
  size_t size = 0;
  problem = find_problem(descriptor, size);
  void* memory = MAP_FAILED;
  if (problem.empty()) {
    memory = map_whole(descriptor, size);
    if (memory == MAP_FAILED) problem = strerror(errno);
  }
  close(descriptor);
  if (memory == MAP_FAILED) return nullptr;
  return {static_cast<const Journal*>(memory),
          [](const Journal* journal) { munmap(const_cast<Journal*>(journal), sizeof(Journal)); }};
}

std::vector<MappedJournal> map_journals(const std::string& run) {
  std::vector<MappedJournal> journals;
  for (const std::string& name : list_directory(run)) {
    if (!name.ends_with(kJournalSuffix)) continue;
    std::string problem;
    if (auto journal = map_journal(fmt::format("{}/{}", run, name), problem)) journals.push_back(journal);
  }
  return journals;
}

bool is_run_file(std::string_view name) {
  return name.ends_with(kJournalSuffix) || name.ends_with(kFindingSuffix) ||
         name.ends_with(kBulletinSuffix) || name.ends_with(".partial") || name.ends_with(kChildSuffix) ||
         name == kSwitchboardName || name == kNotebookName;
}

std::vector<Bulletin> read_bulletins(const std::string& run, std::vector<SkippedFile>* skipped) {
  std::vector<Bulletin> bulletins;
  for (const std::string& name : list_directory(run)) {
    if (!name.ends_with(kBulletinSuffix)) continue;
    try {
      bulletins.push_back(decode_bulletin(read_file(fmt::format("{}/{}", run, name)).value_or("")));
    } catch (const std::runtime_error& error) {
      if (skipped != nullptr) skipped->push_back({name, error.what()});
    }
  }
  return bulletins;
}

Job read_job(const std::string& run, std::vector<SkippedFile>* skipped) {
  Job job;
  job.now = now();
  for (const std::string& name : list_directory(run)) {
    if (is_run_file(name) && !name.ends_with(kJournalSuffix)) continue;
    std::string problem = "not a libguard file";
    const auto journal =
        name.ends_with(kJournalSuffix) ? map_journal(fmt::format("{}/{}", run, name), problem) : nullptr;
    if (journal) {
      // Asked first: a process seen to be gone has written everything that it ever will.
      const Liveness liveness = liveness_of(*journal, run);
      Process process = take_snapshot(*journal);
      process.liveness = liveness;
      add_process(job, std::move(process));
    } else if (skipped != nullptr) {
      skipped->push_back({name, problem});
    }
  }
  std::vector<Bulletin> bulletins = read_bulletins(run, skipped);
  if (job.processes.empty() && !bulletins.empty())
    job.now = std::ranges::max_element(bulletins, {}, &Bulletin::time)->time;
  for (Bulletin& bulletin : bulletins) add_earlier(job, std::move(bulletin));
  put_in_order(job);
  return job;
}

// A run's name starts with its time, so names sort by age.
std::vector<std::string> list_runs(const std::string& root) {
  std::vector<std::string> runs;
  for (const std::string& name : list_directory(root)) {
    std::string path = fmt::format("{}/{}", root, name);
    struct stat status {};
    if (name.starts_with(kRunPrefix) && lstat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode) &&
        (status.st_uid == geteuid() || geteuid() == 0)) {
      runs.push_back(std::move(path));
    }
  }
  std::reverse(runs.begin(), runs.end());
  return runs;
}

}  // namespace guard
