// How a finding gets from the chair, which prints it, to the other nodes, which point to it and obey it.
#pragma once

#include <set>

#include "cluster/meeting.h"
#include "cluster/site.h"
#include "cluster/stall_watch.h"

namespace guard {

// The chair's side. It writes to `notice`, which the chair then publishes.
class Herald : public Speaker {
 public:
  Herald(Meeting& meeting, Site& site, Notice& notice) : meeting_(meeting), site_(site), notice_(notice) {}

  std::string run() const override { return site_.run(); }
  Suppressions suppressions() const { return site_.suppressions(); }
  bool announce(Finding& finding) override;
  void announce_cleared(const Finding& stall) override;
  void ask_for_stacks(const std::vector<int>& ranks, Nanos time) override;

  // Says what it must, and has every node stop the groups that the finding proves broken. True if it was
  // news.
  bool rule(Finding& finding);

 private:
  bool print_once(Finding& finding);
  void post(const Finding* finding, std::vector<uint64_t> stopped);

  Meeting& meeting_;
  Site& site_;
  Notice& notice_;
  std::set<uint64_t> stopped_;
  std::set<uint64_t> said_;  // by key, for a run that is deleted or cannot be written
};

// Every node's side: takes in the rulings after number `seen`, up to `latest`.
void follow_rulings(Meeting& meeting, Site& site, Switchboard& switchboard, uint64_t seen, uint64_t latest);

}  // namespace guard
