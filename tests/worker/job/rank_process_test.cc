// The real octet-rank under signals, with the test as its worker.

#include <google/protobuf/io/zero_copy_stream_impl.h>
#include <google/protobuf/util/delimited_message_util.h>
#include <sys/socket.h>

#include <random>

#include "common/child_process.h"
#include "tests/testing/programs.h"
#include "tests/worker/job/resumable.h"

namespace octet::testing {
namespace {

using Event = v1::RankEvent;

class Rank {
 public:
  explicit Rank(const v1::RankStart& start) {
    std::array<int, 2> ends{};
    EXPECT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), 0);
    socket_ = Descriptor(ends[0]);
    const Descriptor theirs(ends[1]);
    input_.emplace(socket_.get());
    process_ = ChildProcess::Spawn({BuiltProgram("octet-rank"), {}, {{3, theirs.get()}}}).value();
    Send(start);
  }

  void Send(const google::protobuf::Message& message) const {
    EXPECT_TRUE(google::protobuf::util::SerializeDelimitedToFileDescriptor(message, socket_.get()));
  }
  // The next event of this kind, or the result, or an empty event if the rank has died.
  Event Await(Event::EventCase kind) {
    for (Event event;
         google::protobuf::util::ParseDelimitedFromZeroCopyStream(&event, &*input_, nullptr);
         event.Clear()) {
      if (event.event_case() == kind || event.has_result()) return event;
    }
    return {};
  }
  v1::RankResult Result() { return Await(Event::kResult).result(); }
  ChildProcess& process() { return *process_; }

 private:
  Descriptor socket_;
  std::optional<google::protobuf::io::FileInputStream> input_;
  std::unique_ptr<ChildProcess> process_;
};

class RankProcess : public Resumable {
 protected:
  const Settings endless_ = {"training.steps=1000000", "checkpoint.every_steps=1000000"};
};

TEST_F(RankProcess, ASignalOrACommandSavesAndStopsIt) {
  v1::RankCommand stop;
  stop.mutable_save()->set_stop(true);
  int64_t saved = 0;
  for (const int signal : {SIGTERM, SIGINT, 0}) {
    Rank rank(NextStart("out", endless_));
    EXPECT_EQ(rank.Await(Event::kStep).step().step(), saved + 1);
    signal == 0 ? rank.Send(stop) : rank.process().Signal(signal);
    saved = rank.Await(Event::kCheckpoint).checkpoint().step();
    EXPECT_TRUE(rank.Result().stopped());
    EXPECT_EQ(rank.process().Wait().status, 0);
    EXPECT_EQ(Saved("out").back(), saved);
    EXPECT_EQ(Metrics("out").size(), saved);
  }
}

TEST_F(RankProcess, ItsHeartbeatTellsWorkFromWaitingAndAStopEndsTheWait) {
  {
    Rank working(NextStart("out", endless_));
    const int64_t before = working.Await(Event::kHeartbeat).heartbeat().work();
    working.Await(Event::kStep);
    EXPECT_GT(working.Await(Event::kHeartbeat).heartbeat().work(), before);
  }
  // Its rank 0 never comes.
  v1::RankStart start = NextStart("out", endless_, "ab");
  start.set_rank(1);
  Rank waiting(start);
  for (int64_t last = -1, work = -2; work != last;) {
    last = work;
    const Event beat = waiting.Await(Event::kHeartbeat);
    ASSERT_TRUE(beat.has_heartbeat());
    work = beat.heartbeat().work();
  }
  waiting.process().Signal(SIGTERM);
  EXPECT_TRUE(waiting.Result().stopped());
}

TEST_F(RankProcess, KilledOrFrozenInItsSavesItEndsAsIfUndisturbed) {
  settings_.insert(settings_.end(), {"training.steps=60", "checkpoint.every_steps=1"});
  ASSERT_FALSE(Rank(NextStart("whole")).Result().has_failure());

  // NOLINTNEXTLINE(bugprone-random-generator-seed): each run tries the same cases.
  std::mt19937 draw(1);
  std::vector<std::unique_ptr<Rank>> frozen;
  for (int strike = 0; strike < 10; ++strike) {
    auto rank = std::make_unique<Rank>(NextStart("out"));
    // A save is under way at every moment from here on.
    rank->Await(strike % 5 == 0 ? Event::kHeartbeat : Event::kCheckpoint);
    std::this_thread::sleep_for(std::chrono::microseconds(draw() % 10'000));
    if (strike % 2 == 0) continue;
    rank->process().Signal(SIGSTOP);
    frozen.push_back(std::move(rank));
  }
  Rank last(NextStart("out"));
  const Event plan = last.Await(Event::kPlan);
  for (const auto& rank : frozen) rank->process().Signal(SIGCONT);
  EXPECT_FALSE((plan.has_result() ? plan.result() : last.Result()).has_failure());
  for (const auto& rank : frozen) rank->Result();
  ExpectSameRun("out", "whole");
  EXPECT_THAT(Saved("out"), ::testing::ElementsAre(59, 60));
}

TEST_F(RankProcess, OneThatWakesUpSupersededSaysSoAndWritesNothing) {
  const v1::RankStart first = NextStart("out", endless_);
  Rank frozen(first);
  frozen.Await(Event::kStep);
  frozen.process().Signal(SIGSTOP);
  Rank successor(NextStart("out", endless_));
  ASSERT_TRUE(successor.Await(Event::kStep).has_step());
  EXPECT_EQ(Rank(first).Result().failure().code(), v1::ERROR_CODE_SUPERSEDED);
  successor.process().Signal(SIGTERM);
  ASSERT_TRUE(successor.Result().stopped());
  const std::string metrics = ReadFile(Path("out/metrics.jsonl")).value();
  const std::vector<int64_t> saved = Saved("out");

  frozen.process().Signal(SIGTERM);
  frozen.process().Signal(SIGCONT);
  EXPECT_EQ(frozen.Result().failure().code(), v1::ERROR_CODE_SUPERSEDED);
  EXPECT_EQ(ReadFile(Path("out/metrics.jsonl")).value(), metrics);
  EXPECT_EQ(Saved("out"), saved);
}

}  // namespace
}  // namespace octet::testing
