// Runs the fuzzer's harness without the fuzzer.
#include <gmock/gmock.h>

#include "../fuzz/seeds.h"

namespace guard::testing {
namespace {

std::filesystem::path tests_folder() {
  return std::filesystem::path(GUARD_GOLDEN_DIR).parent_path().parent_path();
}

TEST(FuzzReplay, EverySeedReachesAReport) {
  std::map<std::string, std::string> texts;
  for (const auto& [reader, seed] : fuzz::make_seeds(tests_folder() / "samples", 3)) {
    const std::string text = fuzz::kReaders.at(reader)(seed);
    EXPECT_NE(text, "") << reader;
    texts[reader] += text;
  }
  ASSERT_EQ(texts.size(), fuzz::kReaders.size());
  for (const auto& [reader, text] : texts) {
    for (const char* finding : {"error[collective-mismatch]", "error[device-error]", "warning[stall]"})
      EXPECT_NE(text.find(finding), std::string::npos) << reader << " never came to " << finding;
  }
}

TEST(FuzzReplay, NoDifferenceOfAJournalsTimesOverflows) {
  MadeJob job(2);
  job.journal(0).identity.started = INT64_MIN;
  job.journal(0).calls[job.issue(0, collective(Op::kBarrier))].issued = INT64_MAX;
  const Process process = take_snapshot(job.journal(0));
  Nanos age = 0;
  EXPECT_FALSE(__builtin_sub_overflow(process.last_seen(), process.identity.started, &age));
}

}  // namespace
}  // namespace guard::testing
