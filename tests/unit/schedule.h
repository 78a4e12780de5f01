// Random multi-rank programs, and a simulator that runs them in a random interleaving.
#pragma once

#include <random>

#include "made_job.h"

namespace guard::testing {

struct Step {
  Call call;
  size_t group;
  int event;  // steps of different ranks with the same event are each other's counterparts
  bool blocking;
  std::vector<int64_t> splits;
};

struct Schedule {
  std::vector<std::vector<int>> groups;
  std::vector<std::vector<Step>> programs;  // by rank

  int size() const { return static_cast<int>(programs.size()); }
};

int pick(std::mt19937& random, int low, int high);

// Every rank follows one global order of events, so the schedule is correct. Ranks vary in legal ways.
Schedule make_schedule(std::mt19937& random);

class Simulator {
 public:
  explicit Simulator(const Schedule& schedule);

  // Lets one rank take one step. False if none can.
  bool advance(std::mt19937& random);
  void halt_before(int rank, size_t step) { halt_ = {rank, step}; }
  MadeJob& job() { return job_; }

 private:
  struct Progress {
    size_t next = 0;
    std::vector<std::pair<size_t, uint64_t>> open;  // step and serial
  };

  bool has_everyone(int event) const;
  bool advance(int rank);

  const Schedule& schedule_;
  MadeJob job_;
  std::vector<Progress> progress_;
  std::pair<int, size_t> halt_ = {-1, 0};
};

}  // namespace guard::testing
