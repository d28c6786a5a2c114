#include "server/gang.h"

#include "absl/strings/str_cat.h"
#include "tests/server/scenario.h"

namespace octet::server {
namespace {

using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::StartsWith;

// Ranks 0 and 1 run on `a`, and 2 and 3 on `b`.
class Gang : public Scenario {
 protected:
  Gang() {
    Connect("a", "cpu_slots: 2");
    Connect("b", "cpu_slots: 2");
    Submit("job", "resources { ranks: 4 }");
  }

  static std::string NodeOf(int rank) { return rank < 2 ? "a" : "b"; }

  static std::string Stops(const Effects& effects) {
    std::string ranks;
    for (const auto& [node, message] : effects.commands) {
      if (message.has_stop()) absl::StrAppend(&ranks, message.stop().rank());
    }
    return ranks;
  }

  // Returns the ranks that are told to stop.
  std::string Fail(int rank, const std::string& code, const std::string& message = "broke") {
    const std::string result = absl::StrCat("event { result { failure { code: ERROR_CODE_", code,
                                            " message: '", message, "' } } }");
    return Stops(Report(NodeOf(rank), "job", 1, {result}, 1, rank));
  }
};

TEST_F(Gang, NamesTheDeadRankThoughBystandersReportFirst) {
  EXPECT_EQ(Fail(0, "COLLECTIVE"), "");
  EXPECT_EQ(Fail(3, "RANK_DIED", "the rank was killed"), "12");
  Fail(1, "WORKER_LOST");
  EXPECT_EQ(Job("job").state(), v1::JOB_STATE_PREPARING) << "rank 2 still runs";
  Fail(2, "RANK_DIED");
  EXPECT_EQ(
      Job("job").failure().ShortDebugString(),
      R"(code: ERROR_CODE_RANK_DIED message: "rank 3 on node b was killed" rank: 3 node: "b")");
}

TEST_F(Gang, NamesTheRankThatStaysSilentAfterATimeOut) {
  for (const int rank : {3, 0, 1}) Fail(rank, "COLLECTIVE");
  EXPECT_EQ(Stops(Pass(kHearing / 2)), "");
  EXPECT_EQ(Stops(Pass(kHearing / 2)), "2");
  Fail(2, "WORKER_LOST");
  EXPECT_THAT(Job("job").reason(), StartsWith("rank 2 on node b has stopped answering"));
}

TEST_F(Gang, NamesALostWorkerAndNotARankThatWaitsForIt) {
  Do(WorkerDisconnected{"b"});
  Fail(1, "COLLECTIVE");
  Pass(kHearing);
  Fail(0, "WORKER_LOST");
  Pass(kGrace);
  EXPECT_EQ(Job("job").failure().code(), v1::ERROR_CODE_WORKER_LOST);
  EXPECT_EQ(Job("job").failure().node(), "b");
}

TEST_F(Gang, BlamesNobodyWhereEveryRankSawTheCollectiveBreak) {
  for (const int rank : {1, 0, 2, 3}) Fail(rank, "COLLECTIVE");
  EXPECT_THAT(Job("job").reason(), HasSubstr("failed on every rank"));
  EXPECT_FALSE(Job("job").failure().has_rank());
}

TEST_F(Gang, GivesOneMessageForAnInputErrorOfEveryRank) {
  for (const int rank : {2, 0, 1, 3}) Fail(rank, "INVALID_INPUT", "line 3");
  EXPECT_EQ(Job("job").reason(), "line 3 (on node b)");
}

TEST_F(Gang, SucceedsWithRankZeroAlsoIfAnotherNeverEnds) {
  for (const int rank : {1, 0, 2}) Report(NodeOf(rank), "job", 1, {kSuccess}, 1, rank);
  EXPECT_EQ(Stops(Pass(kHearing)), "3");
  Fail(3, "WORKER_LOST");
  EXPECT_EQ(Job("job").state(), v1::JOB_STATE_SUCCEEDED);
}

TEST_F(Gang, HasSucceededWhateverBefallsARankAfterRankZero) {
  Report("a", "job", 1, {kSuccess});
  for (const int rank : {1, 2, 3}) Fail(rank, "RANK_DIED");
  EXPECT_EQ(Job("job").state(), v1::JOB_STATE_SUCCEEDED);
}

TEST_F(Gang, AGetWaitsForItsSetAndAnotherAttemptCannotSetIt) {
  const auto call = [&](int attempt, int rank, const std::string& text) {
    return Do(StoreCalled{NodeOf(rank),
                          Parse<v1::StoreCall>(absl::StrCat("id { job_id: 'job' attempt: ", attempt,
                                                            " rank: ", rank, " } ", text))})
        .commands;
  };
  EXPECT_THAT(call(1, 2, "get: 'k'"), IsEmpty());
  EXPECT_THAT(call(0, 0, "set { key: 'k' value: 'old' }"), IsEmpty());
  const Command answer = call(1, 0, "set { key: 'k' value: 'v' }").at(0);
  EXPECT_EQ(answer.node, "b");
  EXPECT_EQ(answer.message.store_answer().id().rank(), 2);
  EXPECT_EQ(call(1, 1, "get: 'k'").at(0).message.store_answer().entry().value(), "v");
}

TEST_F(Gang, IsToldWhenItsNetworkIsTcpAndWhy) {
  Report("a", "job", 1,
         {"event { plan { transport { kind: 'tcp' problem: 'no port is active; mend it' } } }",
          "event { step { seconds: 2 phase_seconds { network: 1 } } }"});
  EXPECT_EQ(Job("job").bottleneck().verdict(),
            "the network (TCP) takes 50% of a step; InfiniBand or RoCE is there but unused, as no "
            "port is active; mend it");
}

TEST_F(Gang, IsToldWhatLimitsIt) {
  int64_t sequence = 0;
  const auto after = [&](const std::string& phases, const std::string& last_rank = "") {
    const std::string step = "event { step { seconds: 2 phase_seconds { " + phases +
                             " } ranks {} ranks {} ranks {} ranks { " + last_rank + " } } }";
    Report("a", "job", sequence + 1, std::vector<std::string>(100, step));
    sequence += 100;
    const v1::Bottleneck bottleneck = Job("job").bottleneck();
    return bottleneck.cause() + ": " + bottleneck.verdict();
  };
  EXPECT_THAT(after("network: 0.1"), StartsWith("compute: computing takes 95%"));
  EXPECT_EQ(after("network: 1"),
            "network: the network takes 50% of a step; set precision.communication to fp8");
  EXPECT_THAT(after("straggler: 1", "compute_seconds: 1"),
              StartsWith("straggler: waiting for rank 3 on node b takes 50%"));
  EXPECT_THAT(after("straggler: 1", "data_seconds: 1"), StartsWith("data: "));
  EXPECT_THAT(after("data: 1.5"), StartsWith("data: reading samples takes 75%"));
  EXPECT_THAT(after("offload: 1"),
              StartsWith("offload: copying to and from the host or the disk takes 50%"));
  // 1,400 s in 700 steps of 2 s.
  EXPECT_THAT(after("checkpoint: 14"), StartsWith("checkpoint: saving checkpoints takes 50%"));
}

TEST_F(Scenario, AJobThatSavesTooOftenIsToldTheIntervalThatItsSpecHas) {
  Connect("n", "cpu_slots: 2");
  for (const std::string field : {"every_steps", "every_epochs"}) {
    Submit(field, "checkpoint { " + field + ": 1 }");
    Report("n", field, 1, {"event { step { seconds: 1 phase_seconds { checkpoint: 1 } } }"});
    EXPECT_THAT(Job(field).bottleneck().verdict(), HasSubstr("raise checkpoint." + field));
  }
}

}  // namespace
}  // namespace octet::server
