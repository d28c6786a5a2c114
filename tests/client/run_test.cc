// `octet run` and `octet doctor` with the real server, worker and rank.

#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "tests/client/invocation.h"

namespace octet::client {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

class OctetRun : public ::testing::Test {
 protected:
  OctetRun() {
    fs::create_directory(temporary_);
    // Processes that `octet` leaves behind become this one's children.
    prctl(PR_SET_CHILD_SUBREAPER, 1);
  }
  ~OctetRun() override { prctl(PR_SET_CHILD_SUBREAPER, 0); }

  // The quickstart, shrunk, on a machine that shows no GPU.
  Invocation Start(const std::vector<std::string>& more) const {
    std::vector<std::string> arguments = {"run", testing::SourcePath("examples/quickstart.yaml")};
    for (const std::string& setting : std::vector<std::string>{
             "output_dir=" + output_.string(), "training.steps=3", "training.batch_samples=1",
             "data.seq_len=16", "eval.every_steps=1", "eval.max_tokens=16"}) {
      arguments.insert(arguments.end(), {"--set", setting});
    }
    arguments.insert(arguments.end(), more.begin(), more.end());
    return Invocation(arguments, {{"TMPDIR", temporary_}, {"CUDA_VISIBLE_DEVICES", ""}});
  }
  Invocation StartEndless() const { return Start({"--set", "training.steps=1e6"}); }

  static bool HasChildren() { return waitpid(-1, nullptr, WNOHANG) >= 0; }

  // The child of `parent` that runs the program `name`, or 0.
  static pid_t FindChild(pid_t parent, const std::string& name) {
    for (const fs::directory_entry& entry : fs::directory_iterator("/proc")) {
      const std::string facts = ReadFile(entry.path() / "status").value_or("");
      if (facts.starts_with("Name:\t" + name + "\n") &&
          facts.find(absl::StrCat("\nPPid:\t", parent, "\n")) != std::string::npos) {
        return std::stoi(entry.path().filename());
      }
    }
    return 0;
  }

  testing::ScratchFolder scratch_;
  const fs::path temporary_ = scratch_.path() / "tmp";
  const fs::path output_ = scratch_.path() / "out";
};

TEST_F(OctetRun, TrainsTheQuickstartAndLeavesOnlyItsOutput) {
  const Outcome outcome = Start({"--metrics-listen", "127.0.0.1:0"}).Finish();
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, HasSubstr("trained 3 steps"));
  EXPECT_THAT(outcome.out, HasSubstr(output_ / "model"));
  EXPECT_THAT(outcome.err, HasSubstr("metrics at http://127.0.0.1:"));
  EXPECT_THAT(outcome.err, HasSubstr("step 3/3"));
  EXPECT_THAT(outcome.err, Not(HasSubstr("\x1b")));
  EXPECT_TRUE(fs::exists(output_ / "model/config.json"));
  EXPECT_TRUE(fs::is_empty(temporary_));
  EXPECT_FALSE(HasChildren());
}

TEST_F(OctetRun, TakesTheJobJsonOfAFinishedFolderAsDone) {
  ASSERT_EQ(Start({}).Finish().status, 0);
  const Outcome again = Invocation({"run", output_ / "job.json", "--json"}).Finish();
  EXPECT_EQ(again.status, 0) << again.err;
  EXPECT_THAT(again.out, HasSubstr(R"("state": "SUCCEEDED")"));
  EXPECT_THAT(again.out, Not(HasSubstr("last_step")));
}

TEST_F(OctetRun, GivesOneMessageForInputThatTheRankRefuses) {
  const std::string data = scratch_.Write("rows.jsonl", "{\"text\": \"fine\"}\n{\"text\": \n");
  const Outcome outcome = Start({"--set", "data.train=" + data}).Finish();
  EXPECT_EQ(outcome.status, 2);
  EXPECT_EQ(outcome.out, "");
  const std::vector<std::string> lines = absl::StrSplit(outcome.err, '\n', absl::SkipEmpty());
  EXPECT_THAT(lines, ElementsAre(HasSubstr("rows.jsonl: line 2")));
}

TEST_F(OctetRun, RefusesAJobThatNeedsAGpuWhereThereIsNone) {
  const Outcome outcome = Start({"--set", "resources.device=cuda"}).Finish();
  EXPECT_EQ(outcome.status, 2);
  EXPECT_THAT(outcome.err, HasSubstr("no usable GPU"));
  EXPECT_FALSE(fs::exists(output_));
}

TEST_F(OctetRun, RefusesMoreWorkersThanRanks) {
  const Outcome outcome = Start({"--workers", "3", "--set", "resources.ranks=2"}).Finish();
  EXPECT_EQ(outcome.status, 2);
  EXPECT_THAT(outcome.err, HasSubstr("every worker needs a rank"));
}

TEST_F(OctetRun, RefusesAFolderThatAnotherRunIsUsing) {
  Invocation first = StartEndless();
  ASSERT_NE(first.AwaitError("eval loss"), "") << first.Finish().err;
  const Outcome second = StartEndless().Finish();
  EXPECT_EQ(second.status, 2);
  EXPECT_THAT(second.err, HasSubstr(output_));
  first.process().Signal(SIGINT);
  EXPECT_EQ(first.Finish().status, 3);
}

TEST_F(OctetRun, RefusesABadMetricsAddress) {
  const Outcome outcome = Start({"--metrics-listen", "no-port"}).Finish();
  EXPECT_EQ(outcome.status, 2);
  EXPECT_THAT(outcome.err, HasSubstr("no-port"));
  EXPECT_TRUE(fs::is_empty(temporary_));
}

TEST_F(OctetRun, SavesAndEndsEveryProcessBeforeItExitsOnAnInterrupt) {
  for (const int signal : {SIGINT, SIGTERM}) {
    Invocation run = StartEndless();
    ASSERT_NE(run.AwaitError("eval loss"), "") << run.Finish().err;
    run.process().Signal(signal);
    const Outcome outcome = run.Finish();
    EXPECT_EQ(outcome.status, 3);
    EXPECT_THAT(outcome.err, HasSubstr("is saved; the same command continues it"));
    EXPECT_EQ(outcome.err.find("continuing after step") != std::string::npos, signal == SIGTERM);
    EXPECT_FALSE(HasChildren());
    EXPECT_TRUE(fs::is_empty(temporary_));
  }
}

TEST_F(OctetRun, TakesEveryProcessAlongWhenItIsKilled) {
  Invocation run = StartEndless();
  ASSERT_NE(run.AwaitError("eval loss"), "") << run.Finish().err;
  run.process().Signal(SIGKILL);
  run.Finish();
  int ended = 0;
  while (wait(nullptr) > 0) ++ended;
  // The server, the worker and the rank.
  EXPECT_EQ(ended, 3);
}

TEST_F(OctetRun, FailsAndDoesNotHangWhenItsServerDies) {
  Invocation run = StartEndless();
  ASSERT_NE(run.AwaitError("eval loss"), "") << run.Finish().err;
  const pid_t server = FindChild(run.process().pid(), "octet-server");
  ASSERT_GT(server, 0);
  kill(server, SIGKILL);
  const Outcome outcome = run.Finish();
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("octet-server was killed"));
  EXPECT_FALSE(HasChildren());
}

TEST(OctetDoctor, SaysThatAMachineWithNoGpuTrainsOnTheCpu) {
  const Outcome outcome = Invocation({"doctor"}, {{"CUDA_VISIBLE_DEVICES", ""}}).Finish();
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, HasSubstr("only on the CPU"));
}

}  // namespace
}  // namespace octet::client
