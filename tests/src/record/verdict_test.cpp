// The cases that only real machines produce; test_networks.py has those that can be simulated.
#include "record/summary/verdict.h"

#include <gmock/gmock.h>

namespace synclab {
namespace {

// A link that is busy throughout, but at a fifth of its rate.
Evidence slow_transfer_of(double bytes) {
  const double time_s = 5 * bytes / 50e9;
  const LinkRecord link{
      .bytes_per_s = 50e9, .bytes = bytes, .busy_s = time_s, .flows = 1, .kind = Label("inside")};
  return {.sync = "ring",
          .time_s = time_s,
          .exposed_s = time_s,
          .transfer_s = time_s,
          .bottleneck = Bottleneck{link, 4, 4}};
}

TEST(Verdict, ALargeTransferThatMemoryHoldsBackIsNotCalledLatency) {
  const Verdict verdict = judge(slow_transfer_of(256 << 20));
  EXPECT_EQ(verdict.bound, "inside");
  EXPECT_THAT(verdict.advice, testing::HasSubstr("memory"));
  EXPECT_EQ(judge(slow_transfer_of(1024)).bound, "latency");
}

TEST(Verdict, ARingOfTwoIsNotToldThatServersSendLess) {
  Evidence evidence = slow_transfer_of(256 << 20);
  evidence.bottleneck->link.bytes_per_s /= 5;
  EXPECT_THAT(judge(evidence).advice, testing::HasSubstr("faster ones help"));
  evidence.bottleneck->equals = evidence.bottleneck->of_its_kind = 6;
  EXPECT_THAT(judge(evidence).advice, testing::HasSubstr("--sync ps"));
}

TEST(Verdict, UseBeyondALinksRateIsExplained) {
  Evidence evidence = slow_transfer_of(256 << 20);
  evidence.bottleneck->link.bytes_per_s /= 5;
  evidence.transfer_s *= 0.9;
  EXPECT_THAT(judge(evidence).reason, testing::HasSubstr("use 100% of"));
  EXPECT_THAT(judge(evidence).reason, testing::Not(testing::HasSubstr("can pass a rate")));
  evidence.bottleneck->link.bytes_per_s /= 2;
  EXPECT_THAT(judge(evidence).reason, ::testing::ContainsRegex("use 200% of.*can pass a rate"));
  evidence.bottleneck->link.bytes_per_s /= 500;
  EXPECT_EQ(judge(evidence).bound, "unknown");
  EXPECT_THAT(judge(evidence).reason, testing::HasSubstr("carried 1000 times"));
}

TEST(Verdict, SlicesInsideANodeAreNotToldToGoThere) {
  Evidence evidence = slow_transfer_of(256 << 20);
  evidence.bottleneck->link.bytes_per_s /= 5;
  evidence.tp_size = 2;
  EXPECT_THAT(judge(evidence).advice, testing::Not(testing::HasSubstr("inside a node")));
  evidence.bottleneck->link.kind = Label("port");
  EXPECT_THAT(judge(evidence).advice, testing::HasSubstr("inside a node"));
}

TEST(Verdict, RanksThatShareCoresAreToldSo) {
  Evidence evidence = slow_transfer_of(1024);
  evidence.shares_cores = true;
  EXPECT_EQ(judge(evidence).bound, "cores");
}

}  // namespace
}  // namespace synclab
