#include "schedule.h"

#include <algorithm>
#include <numeric>

namespace guard::testing {
namespace {

void add_message(Schedule& schedule, std::mt19937& random, size_t group, int event) {
  const std::vector<int>& members = schedule.groups[group];
  const int size = static_cast<int>(members.size());
  const int from = pick(random, 0, size - 1);
  const int to = (from + pick(random, 1, size - 1)) % size;
  const int tag = pick(random, 0, 2);
  const int length = pick(random, 1, 9);
  schedule.programs[members[from]].push_back(
      {transfer(Op::kSend, to, tensor({length}), tag), group, event, true});
  schedule.programs[members[to]].push_back(
      {transfer(Op::kRecv, from, tensor({length + pick(random, 0, 2)}), tag), group, event, true});
}

void add_exchange(Schedule& schedule, std::mt19937& random, size_t group, int event) {
  const std::vector<int>& members = schedule.groups[group];
  const size_t size = members.size();
  std::vector<int64_t> amounts(size * size);
  for (int64_t& amount : amounts) amount = pick(random, 0, 4);
  for (size_t own = 0; own < size; ++own) {
    std::vector<int64_t> splits;
    splits.reserve(size);
    for (size_t other = 0; other < size; ++other) splits.push_back(amounts[own * size + other]);
    const int64_t total = std::reduce(splits.begin(), splits.end());
    for (size_t other = 0; other < size; ++other) splits.push_back(amounts[other * size + own]);
    schedule.programs[members[own]].push_back(
        {collective(Op::kAllToAll, tensor({total})), group, event, true, splits});
  }
}

void add_collective(Schedule& schedule, std::mt19937& random, size_t group, int event) {
  const std::vector<int>& members = schedule.groups[group];
  auto op = static_cast<Op>(pick(random, 0, static_cast<int>(Op::kAllToAll)));
  if (op == Op::kAllToAll) op = Op::kBarrier;
  const bool rooted = op == Op::kBroadcast || op == Op::kReduce || op == Op::kGather || op == Op::kScatter;
  const int root = rooted ? pick(random, 0, static_cast<int>(members.size()) - 1) : kNoPeer;
  const int64_t rows = pick(random, 1, 5);
  for (const int rank : members) {
    Call call = collective(op, pick(random, 0, 1) != 0 ? tensor({rows, 6}) : tensor({rows * 6}), root);
    if (op == Op::kBarrier) call.tensor = {};
    if (op == Op::kBroadcast && pick(random, 0, 3) == 0) call.tensor = tensor({rows * 24}, kUint8);
    schedule.programs[rank].push_back({call, group, event, pick(random, 0, 3) != 0});
  }
}

}  // namespace

int pick(std::mt19937& random, int low, int high) {
  return low + static_cast<int>(random() % (high - low + 1));
}

Schedule make_schedule(std::mt19937& random) {
  Schedule schedule;
  schedule.programs.resize(pick(random, 2, 5));
  std::vector<int> everyone(schedule.size());
  std::iota(everyone.begin(), everyone.end(), 0);
  schedule.groups = {everyone};
  for (int extra = pick(random, 0, 3); extra > 0; --extra) {
    std::vector<int> members;
    std::ranges::sample(everyone, std::back_inserter(members), pick(random, 2, schedule.size()), random);
    schedule.groups.push_back(members);
  }
  const int events = pick(random, 8, 30);
  for (int event = 0; event < events; ++event) {
    const size_t group = pick(random, 0, static_cast<int>(schedule.groups.size()) - 1);
    constexpr auto kMakers = std::array{add_message, add_exchange, add_collective, add_collective};
    kMakers[pick(random, 0, 3)](schedule, random, group, event);
  }
  for (auto& program : schedule.programs) {
    program.push_back({collective(Op::kAllReduce, tensor({6})), 0, events, true});
    program.push_back({collective(Op::kBarrier), 0, events + 1, true});
  }
  return schedule;
}

Simulator::Simulator(const Schedule& schedule)
    : schedule_(schedule), job_(schedule.size()), progress_(schedule.size()) {
  for (size_t group = 1; group < schedule.groups.size(); ++group) job_.add_group(schedule.groups[group]);
}

bool Simulator::has_everyone(int event) const {
  for (int rank = 0; rank < schedule_.size(); ++rank) {
    const auto& program = schedule_.programs[rank];
    for (size_t step = progress_[rank].next; step < program.size(); ++step) {
      if (program[step].event == event) return false;
    }
  }
  return true;
}

bool Simulator::advance(int rank) {
  Progress& progress = progress_[rank];
  const auto& program = schedule_.programs[rank];
  for (auto open = progress.open.begin(); open != progress.open.end(); ++open) {
    if (!has_everyone(program[open->first].event)) continue;
    job_.end(rank, open->second);
    if (program[open->first].blocking) job_.resume(rank);
    progress.open.erase(open);
    return true;
  }
  const bool blocked = !progress.open.empty() && program[progress.open.back().first].blocking;
  if (blocked || progress.next == program.size() || halt_ == std::pair(rank, progress.next)) return false;
  const Step& step = program[progress.next];
  const uint64_t serial =
      job_.issue(rank, step.call, at_line(step.event), MadeJob::kWorld + step.group, step.splits);
  if (step.blocking) job_.wait(rank, serial);
  progress.open.emplace_back(progress.next++, serial);
  return true;
}

bool Simulator::advance(std::mt19937& random) {
  const int first = pick(random, 0, schedule_.size() - 1);
  for (int offset = 0; offset < schedule_.size(); ++offset) {
    if (advance((first + offset) % schedule_.size())) return true;
  }
  return false;
}

}  // namespace guard::testing
