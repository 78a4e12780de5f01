#include "cluster/tally.h"

#include <bit>

#include "journal/hash.h"

namespace guard {
namespace {

// Hashes travel as numbers of seven bits a byte.
constexpr uint32_t kHashMask = (1U << 28) - 1;

Focus block_of(const Tally& tally, int level) {
  return {tally.channel, tally.start_of(level), tally.start_of(level) + (uint64_t{1} << level)};
}

}  // namespace

void HashChain::add(uint64_t number, uint32_t signature, std::optional<uint32_t> balance) {
  if (number < sums_.count) return;
  if (number > sums_.count) known_from_ = sums_.count = number;
  if (!balance) balanced_from_ = number + 1;
  has_exchanges_ = has_exchanges_ || balance.value_or(0) != 0;
  auto hash = static_cast<uint32_t>(hash_of(number, signature));
  uint32_t sum = balance.value_or(0);
  const int top = std::countr_one(sums_.count++);
  if (top >= Tally::kLevels) return;
  for (int level = 0; level < top; ++level) {
    hash += sums_.hashes[level];
    sum += sums_.balances[level];
  }
  sums_.hashes[top] = hash & kHashMask;
  sums_.balances[top] = sum & kHashMask;
}

Tally HashChain::tally(uint64_t from) const {
  Tally tally = sums_;
  tally.seen = 1;
  for (int level = 0; level < Tally::kLevels; ++level) {
    if ((tally.count >> level & 1) == 0 || tally.start_of(level) < std::max(from, known_from_)) continue;
    tally.known |= 1U << level;
    if (has_exchanges_ && tally.start_of(level) >= balanced_from_) tally.balanced |= 1U << level;
  }
  return tally;
}

// The one that is behind stands for both: the other's later calls are compared when it has caught up.
void TallyMerger::add(const Tally& tally) {
  const auto [entry, is_new] = tallies_.try_emplace(tally.channel, tally);
  if (is_new) return;
  Tally& kept = entry->second;
  Tally merged = tally.count < kept.count ? tally : kept;
  merged.seen = kept.seen + tally.seen;
  merged.balanced = 0;
  for (int level = Tally::kLevels - 1; level >= 0 && kept.count >> level == tally.count >> level; --level) {
    if (((kept.known & tally.known) >> level & 1) != 0 && kept.hashes[level] != tally.hashes[level] &&
        kept.node != tally.node)
      add({block_of(kept, level), {kept.node, tally.node}});
    if (((kept.balanced & tally.balanced) >> level & 1) == 0) continue;
    merged.balanced |= 1U << level;
    merged.balances[level] = (kept.balances[level] + tally.balances[level]) & kHashMask;
    if (merged.seen == merged.parties && merged.balances[level] != 0) add({block_of(kept, level), {}});
  }
  kept = merged;
}

// Later differences on a channel may only follow from the first.
void TallyMerger::add(const Dispute& dispute) {
  if (!dispute_ ||
      (dispute_->focus.channel == dispute.focus.channel && dispute.focus.first < dispute_->focus.first))
    dispute_ = dispute;
}

std::vector<Tally> TallyMerger::open_tallies() const {
  std::vector<Tally> open;
  for (const auto& [channel, tally] : tallies_) {
    if (tally.seen < tally.parties) open.push_back(tally);
  }
  return open;
}

}  // namespace guard
