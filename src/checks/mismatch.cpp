#include "checks/mismatch.h"

#include <algorithm>
#include <set>

#include "checks/endings.h"
#include "journal/dtype.h"

namespace guard {
namespace {

bool may_be_out_of_step(const Process& process, const Call& call) {
  const Call* failed = fatal_call(process);
  return (failed != nullptr && failed->serial < call.serial) ||
         (call.state == CallState::kFailed && may_have_timed_out(process, call));
}

Mismatch gather_entrants(const Roster& roster, const GroupView& view, int own_rank, const Call& call) {
  Mismatch mismatch{.view = &view, .roster = &roster};
  for (int rank = 0; rank < view.size(); ++rank) {
    if (is_transfer(call.op) && rank != own_rank && rank != call.peer) continue;
    const Call* other = rank == own_rank ? &call : roster.counterpart(view, own_rank, call, rank);
    if (other == nullptr) continue;
    const Process* process = view.process(rank);
    mismatch.entrants.push_back({process, other, rank, process->splits_of(*other, view.size()),
                                 may_be_out_of_step(*process, *other)});
  }
  for (const Entrant& a : mismatch.entrants) {
    for (const Entrant& b : mismatch.entrants) {
      if (a.rank >= b.rank) continue;
      const Difference difference = compare_calls(a.side(), b.side());
      if (difference == Difference::kNone) continue;
      if (mismatch.difference == Difference::kNone || difference < mismatch.difference) {
        mismatch.difference = difference;
      }
    }
  }
  return mismatch;
}

// The moment at which it became a fact does not depend on which ranks arrive afterwards.
Nanos first_issued(const Mismatch& mismatch) {
  Nanos time = mismatch.entrants.front().call->issued;
  for (const Entrant& entrant : mismatch.entrants) time = std::min(time, entrant.call->issued);
  return time;
}

// Numbers need no clock.
bool comes_before(const Mismatch& a, const Mismatch& b) {
  const Call& first = *a.entrants.front().call;
  const Call& second = *b.entrants.front().call;
  const bool is_one_series =
      !is_transfer(first.op) && !is_transfer(second.op) && first.series == second.series;
  return is_one_series ? first.number < second.number : first_issued(a) < first_issued(b);
}

std::optional<Mismatch> first_mismatch(const Roster& roster, const GroupView& view) {
  std::optional<Mismatch> first;
  std::set<std::pair<uint32_t, uint64_t>> compared;
  for (int rank = 0; rank < view.size(); ++rank) {
    if (view.process(rank) == nullptr) continue;
    for (const Call& call : view.process(rank)->calls) {
      if (call.group != view.record->key || call.op == Op::kRecv || call.number == kUnnumbered) continue;
      if (!is_transfer(call.op) && !compared.emplace(call.series, call.number).second) continue;
      Mismatch mismatch = gather_entrants(roster, view, rank, call);
      if (mismatch.difference == Difference::kNone) continue;
      if (!first || comes_before(mismatch, *first)) first = std::move(mismatch);
    }
  }
  return first;
}

// Splits are agreed pair by pair, so the odd rank is the one in every bad pair.
std::vector<int> find_odd_exchanger(const Mismatch& mismatch) {
  size_t bad_ends = 0;
  std::map<int, size_t> disagreements;
  for (const Entrant& a : mismatch.entrants) {
    for (const Entrant& b : mismatch.entrants) {
      if (&a == &b || compare_calls(a.side(), b.side()) == Difference::kNone) continue;
      ++disagreements[a.process->rank()];
      ++bad_ends;
    }
  }
  for (const auto& [rank, count] : disagreements) {
    if (count >= 2 && count * 2 == bad_ends) return {rank};
  }
  return {};
}

}  // namespace

std::vector<Mismatch> find_mismatches(const Roster& roster) {
  std::vector<Mismatch> mismatches;
  for (const GroupView& view : roster.groups()) {
    if (auto mismatch = first_mismatch(roster, view)) mismatches.push_back(std::move(*mismatch));
  }
  return mismatches;
}

std::vector<int> find_odd_ranks(const Mismatch& mismatch) {
  if (mismatch.difference == Difference::kSplits) return find_odd_exchanger(mismatch);
  std::vector<std::vector<const Entrant*>> camps;
  for (const Entrant& entrant : mismatch.entrants) {
    auto camp = std::ranges::find_if(camps, [&](const auto& members) {
      return std::ranges::all_of(members, [&](const Entrant* member) {
        return compare_calls(member->side(), entrant.side()) == Difference::kNone;
      });
    });
    if (camp == camps.end()) camp = camps.emplace(camp);
    camp->push_back(&entrant);
  }
  const auto& largest = *std::ranges::max_element(camps, {}, &std::vector<const Entrant*>::size);
  if (largest.size() * 2 <= mismatch.view->members.size()) return {};
  std::vector<int> odd;
  for (const Entrant& entrant : mismatch.entrants) {
    if (std::ranges::find(largest, &entrant) == largest.end()) odd.push_back(entrant.process->rank());
  }
  std::ranges::sort(odd);
  return odd;
}

}  // namespace guard
