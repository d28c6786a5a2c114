#include "tests/testing/fixtures.h"
#include "worker/daemon/allowed_paths.h"
#include "worker/daemon/outbox.h"

namespace octet::worker {
namespace {

namespace fs = std::filesystem;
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

// A job inside `in`, beside a folder whose name starts alike.
class Confinement : public ::testing::Test {
 protected:
  Confinement() {
    scratch_.Write("in/model/config.json", "{}");
    scratch_.Write("inner/other.txt", "text");
    spec_.set_output_dir(in_ / "runs/new");
    spec_.mutable_model()->set_path(in_ / "model");
    spec_.mutable_data()->add_train(scratch_.Write("in/data/a.txt", "text"));
  }

  absl::Status Check() { return AllowedPaths::Create({in_}).value().Check(spec_); }

  testing::ScratchFolder scratch_;
  const fs::path in_ = scratch_.path() / "in";
  const fs::path out_ = scratch_.path() / "inner";
  v1::JobSpec spec_;
};

TEST_F(Confinement, AllowsPathsGlobsHubIdsAndLinksThatStayInside) {
  fs::create_symlink("../data/a.txt", in_ / "model/link");
  fs::create_symlink(".", in_ / "model/loop");
  spec_.mutable_data()->add_eval(in_ / "data/*.txt");
  spec_.mutable_model()->set_tokenizer("owner/name");
  ASSERT_OK(Check());
  fs::create_symlink(in_, scratch_.path() / "alias");
  ASSERT_OK(AllowedPaths::Create({scratch_.path() / "alias/"}).value().Check(spec_));
}

TEST_F(Confinement, IsOffWithoutFolders) {
  spec_.set_output_dir(out_);
  ASSERT_OK(AllowedPaths::Create({}).value().Check(spec_));
  EXPECT_REFUSED(AllowedPaths::Create({in_ / "missing"}), "--allow-path", "missing");
}

TEST_F(Confinement, NamesTheFieldThatIsOutside) {
  spec_.mutable_data()->add_eval(out_ / "other.txt");
  EXPECT_REFUSED(Check(), "data.eval", "other.txt", "--allow-path");
  spec_.mutable_data()->add_train(in_ / "../inner/other.txt");
  EXPECT_REFUSED(Check(), "data.train");
  spec_.mutable_memory()->mutable_offload()->set_dir(out_ / "new");
  EXPECT_REFUSED(Check(), "memory.offload.dir");
  spec_.set_resume_from(out_);
  EXPECT_REFUSED(Check(), "resume_from");
  spec_.mutable_data()->set_chat_template(out_ / "other.txt");
  EXPECT_REFUSED(Check(), "data.chat_template");
  spec_.mutable_model()->set_tokenizer(out_);
  EXPECT_REFUSED(Check(), "model.tokenizer");
  spec_.mutable_model()->set_path(out_);
  EXPECT_REFUSED(Check(), "model.path");
  spec_.set_output_dir(out_ / "new");
  EXPECT_REFUSED(Check(), "output_dir");
}

TEST_F(Confinement, FollowsLinksInFoldersAndGlobs) {
  fs::create_symlink(out_ / "other.txt", in_ / "data/b.txt");
  for (const char* source : {"data", "data/*.txt", "**/b.txt"}) {
    spec_.mutable_data()->set_train(0, in_ / source);
    EXPECT_REFUSED(Check(), "data.train", "b.txt");
  }
  fs::create_symlink(out_ / "other.txt", in_ / "model/model.safetensors");
  EXPECT_REFUSED(Check(), "model.path", "model.safetensors");
}

TEST_F(Confinement, RefusesAnOutputBehindALinkThatCannotBeResolved) {
  fs::create_symlink(out_ / "not-yet", in_ / "dangling");
  fs::create_symlink(out_, in_ / "door");
  for (const char* folder : {"dangling", "door/new", "missing/../door/new"}) {
    spec_.set_output_dir(in_ / folder);
    EXPECT_REFUSED(Check(), "output_dir");
  }
}

}  // namespace
}  // namespace octet::worker
