#include "worker/daemon/outbox.h"

#include "tests/testing/fixtures.h"

namespace octet::worker {
namespace {

using ::testing::ElementsAre;

v1::Report Line(const std::string& text) {
  v1::Report report;
  report.set_log_line(text);
  return report;
}

std::vector<int64_t> Sequences(const v1::ReportBatch& batch) {
  std::vector<int64_t> sequences;
  for (const v1::Report& report : batch.reports()) sequences.push_back(report.sequence());
  return sequences;
}

TEST(Outbox, SendsAgainWhatWasNotAcknowledged) {
  Outbox outbox;
  outbox.Add(Line("one"));
  EXPECT_THAT(Sequences(outbox.Send()), ElementsAre(1));
  outbox.Add(Line("two"));
  EXPECT_FALSE(outbox.CanSend());
  outbox.Acknowledge(1);
  EXPECT_THAT(Sequences(outbox.Send()), ElementsAre(2));
  outbox.Add(Line("three"));
  outbox.Rewind();
  ASSERT_TRUE(outbox.CanSend());
  EXPECT_THAT(Sequences(outbox.Send()), ElementsAre(2, 3));
}

TEST(Outbox, AFloodCostsOldLinesAndProgressButNotThePlanOrResult) {
  Outbox outbox;
  v1::Report event;
  event.mutable_event()->mutable_plan();
  outbox.Add(event);
  event.mutable_event()->mutable_progress();
  for (size_t i = 0; i < 2 * Outbox::kMaxLines; ++i) {
    outbox.Add(Line(std::to_string(i)));
    outbox.Add(event);
  }
  event.mutable_event()->mutable_result();
  outbox.Add(event);

  std::vector<v1::Report> sent;
  while (!outbox.done()) {
    const v1::ReportBatch batch = outbox.Send();
    sent.insert(sent.end(), batch.reports().begin(), batch.reports().end());
    outbox.Acknowledge(sent.back().sequence());
  }
  ASSERT_EQ(sent.size(), Outbox::kMaxLines + 3);
  EXPECT_TRUE(sent.front().event().has_plan());
  EXPECT_EQ(sent[1].log_line(), std::to_string(Outbox::kMaxLines));
  EXPECT_TRUE(sent.back().event().has_result());
}

}  // namespace
}  // namespace octet::worker
