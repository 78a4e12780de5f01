// Who is in which process group, and which of their calls belong together.
#pragma once

#include <map>
#include <unordered_map>

#include "checks/finding.h"
#include "journal/snapshot.h"

namespace guard {

struct Member {
  const Process* process = nullptr;  // null if this rank has not been observed in the group
  const Group* group = nullptr;
};

struct GroupView {
  const Group* record = nullptr;  // any one member's
  std::vector<Member> members;    // by rank in the group

  int size() const { return static_cast<int>(members.size()); }
  const Process* process(int rank) const {
    return rank >= 0 && rank < size() ? members[rank].process : nullptr;
  }
  // "rank 5" by global rank, as far as that is known.
  std::string rank_text(int rank) const;
  std::string text() const;  // "the default group (gloo, 8 ranks)"
};

class Roster {
 public:
  explicit Roster(const Job& job);

  const Job& job() const { return job_; }
  const std::vector<GroupView>& groups() const { return groups_; }
  // Null only for a group that `process` has no record of.
  const GroupView* group(const Process& process, uint64_t key) const;
  // The call that the member at `rank` made to pair with `call`, if the ring still has it.
  const Call* counterpart(const GroupView& view, int own_rank, const Call& call, int rank) const;

 private:
  const Job& job_;
  std::vector<GroupView> groups_;
  std::map<std::pair<const Process*, uint64_t>, size_t> group_of_;
  std::unordered_map<uint64_t, const Call*> calls_;
};

// "all_reduce", "broadcast from rank 0", "send to rank 2 (tag 7)"
std::string action_text(const Call& call, const GroupView* view);
// "all_reduce #12 of float32[4] on the default group (gloo, 2 ranks)"
std::string call_text(const Call& call, const GroupView* view);
const char* state_name(CallState state);
Value::Object call_value(const Process& process, const Call& call, const GroupView* view);
std::string process_text(const Process& process);  // "node032, pid 4121"

}  // namespace guard
