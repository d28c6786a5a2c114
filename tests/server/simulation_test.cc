// The core under random submits, failures, partitions and restarts, against simulated workers.

#include <algorithm>
#include <deque>
#include <random>

#include "absl/strings/str_cat.h"
#include "tests/server/scenario.h"

namespace octet::server {
namespace {

// Each is planted between the core and the world, and must be caught.
enum class Bug : uint8_t { kNone, kHidesOldRanks, kLosesWrites, kAcceptsOldAttempts, kNeverAges };

constexpr int kWorkers = 3;
constexpr int kSlots = 2;
// With jobs of some minutes and at most eight in the queue, no fair wait comes near it.
constexpr absl::Duration kLongestWait = absl::Hours(12);

class Simulation {
 public:
  Simulation(uint32_t seed, Bug bug) : random_(seed), bug_(bug) {
    for (int index = 0; index < kWorkers; ++index) workers_[absl::StrCat("w", index)];
  }

  // Returns the first invariant that broke, or nothing.
  std::string Run(int events) {
    while (events_ < events && broken_.empty()) Step();
    return broken_;
  }

  int finished_gangs() const { return finished_gangs_; }

 private:
  using Key = std::pair<std::string, int>;
  struct Rank {
    v1::RankId id;
    int gpu = 0;
    int64_t sequence = 0;
    bool stopped = false;
  };
  struct Worker {
    bool connected = false;
    int instance = 0;
    std::map<Key, Rank> ranks;
    std::deque<v1::ConnectResponse> inbox;
  };

  int Below(int limit) { return static_cast<int>(random_() % limit); }

  void Require(bool holds, const char* invariant) {
    if (!holds && broken_.empty()) broken_ = invariant;
  }

  void Step() {
    auto& [name, worker] = *std::next(workers_.begin(), Below(kWorkers));
    const int dice = Below(1000);
    if (dice < 150) return Submit();
    if (dice < 300) return Pass();
    if (dice < 302) return Restart();
    if (dice < 304) return Cancel();
    if (!worker.connected) {
      if (dice < 340) Connect(name, worker);
    } else if (dice < 308) {
      Disconnect(name, worker);
    } else if (!worker.inbox.empty()) {
      Obey(worker);
    } else if (!worker.ranks.empty()) {
      Report(name, worker);
    }
  }

  // Returns whether the event changed a job.
  bool Do(const Event& event) {
    ++events_;
    const Effects effects = Apply(state_, event, now_).value();
    for (const auto& [id, before] : effects.jobs_before) {
      const v1::JobRecord* record = state_.jobs.Find(id);
      if (record == nullptr) {
        disk_.erase(id);
      } else if (bug_ != Bug::kLosesWrites || before) {
        disk_[id] = *record;
      }
    }
    for (const Command& command : effects.commands) {
      Worker& worker = workers_.at(command.node);
      if (worker.connected) worker.inbox.push_back(command.message);
    }
    return !effects.jobs_before.empty();
  }

  // Small jobs never stop coming, which is what would starve a large one.
  void Submit() {
    if (state_.jobs.queued().size() >= 8) return;
    const std::string id = absl::StrCat("job", events_);
    v1::JobSpec spec = spec_;
    spec.set_output_dir("/" + id);
    spec.mutable_resources()->set_ranks(Below(10) == 0 ? 2 + Below(kWorkers * kSlots - 1) : 1);
    const bool has_large = std::ranges::any_of(state_.jobs.queued(), [&](const auto& turn) {
      return state_.jobs.at(turn.second).job().spec().resources().ranks() > 1;
    });
    if (has_large) spec.mutable_resources()->set_ranks(1);
    Do(Submitted{.spec = spec, .job_id = id});
    submitted_[id] = now_;
  }

  void Cancel() {
    if (state_.jobs.started().empty()) return;
    Do(CancelRequested{state_.jobs.at(*state_.jobs.started().begin()).job().id()});
  }

  void Pass() {
    now_ += absl::Seconds(Below(12));
    if (bug_ == Bug::kNeverAges) {
      for (const auto& [order, number] : std::set(state_.jobs.queued())) {
        v1::JobRecord record = state_.jobs.at(number);
        *record.mutable_job()->mutable_create_time() = ToTimestamp(now_);
        state_.jobs.Put(record);
      }
    }
    Do(TimePassed{});
    for (const auto& [id, time] : std::map(submitted_)) {
      const v1::JobRecord* record = state_.jobs.Find(id);
      if (record == nullptr) return Require(false, "an acknowledged job was lost");
      Require(now_ - time < kLongestWait, "a job starved");
      if (!IsFinal(record->job())) continue;
      if (record->job().state() == v1::JOB_STATE_SUCCEEDED && record->ranks_size() > kSlots) {
        ++finished_gangs_;
      }
      Do(DeleteRequested{id});
      submitted_.erase(id);
    }
  }

  void Restart() {
    std::vector<v1::JobRecord> jobs;
    jobs.reserve(disk_.size());
    for (const auto& [id, record] : disk_) jobs.push_back(record);
    std::vector<NodeRecord> nodes;
    nodes.reserve(state_.nodes.size());
    for (const auto& [name, node] : state_.nodes) nodes.push_back({.hello = node.hello});
    state_ = Restore(jobs, nodes, state_.grace, now_);
    for (auto& [name, worker] : workers_) {
      worker.connected = false;
      worker.inbox.clear();
    }
  }

  void Connect(const std::string& name, Worker& worker) {
    v1::Hello hello;
    hello.set_name(name);
    hello.set_instance(absl::StrCat(worker.instance));
    for (int gpu = 0; gpu < kSlots; ++gpu) hello.add_gpus()->set_ordinal(gpu);
    for (const auto& [key, rank] : worker.ranks) {
      if (bug_ != Bug::kHidesOldRanks) *hello.add_ranks() = rank.id;
    }
    worker.connected = true;
    Do(WorkerConnected{hello});
  }

  void Disconnect(const std::string& name, Worker& worker) {
    worker.connected = false;
    worker.inbox.clear();
    if (Below(3) == 0) worker = {.instance = worker.instance + 1};
    Do(WorkerDisconnected{name});
  }

  void Obey(Worker& worker) {
    const v1::ConnectResponse command = std::move(worker.inbox.front());
    worker.inbox.pop_front();
    if (command.has_stop()) {
      const auto rank = worker.ranks.find({command.stop().job_id(), command.stop().rank()});
      if (rank != worker.ranks.end()) rank->second.stopped = true;
    }
    if (!command.has_start()) return;
    const v1::RankStart& start = command.start();
    for (const auto& [key, rank] : worker.ranks) {
      Require(rank.gpu != start.gpu(), "a slot was given twice");
    }
    Rank& rank = worker.ranks[{start.job_id(), start.rank()}];
    rank.id.set_job_id(start.job_id());
    rank.id.set_attempt(start.attempt());
    rank.id.set_rank(start.rank());
    rank.gpu = start.gpu();
  }

  void Report(const std::string& name, Worker& worker) {
    const auto entry =
        std::next(worker.ranks.begin(), Below(static_cast<int>(worker.ranks.size())));
    Rank& rank = entry->second;
    v1::ReportBatch batch;
    *batch.mutable_id() = rank.id;
    v1::Report& report = *batch.add_reports();
    report.set_sequence(++rank.sequence);
    const int dice = Below(400);
    if (dice < 20) {
      if (bug_ != Bug::kAcceptsOldAttempts) batch.mutable_id()->set_attempt(rank.id.attempt() - 1);
      report.mutable_event()->mutable_step();
      return Require(!Do(WorkerReported{name, batch}), "a superseded report was accepted");
    }
    if (rank.stopped || dice < 22) {
      report.mutable_event()->mutable_result()->mutable_failure()->set_code(
          dice % 2 == 0 ? v1::ERROR_CODE_COLLECTIVE : v1::ERROR_CODE_RANK_DIED);
    } else if (dice < 40) {
      report.mutable_event()->mutable_result();
    } else {
      report.mutable_event()->mutable_step()->set_step(rank.sequence);
    }
    if (report.event().has_result()) worker.ranks.erase(entry);
    Do(WorkerReported{name, batch});
  }

  std::mt19937 random_;
  const Bug bug_;
  const v1::JobSpec spec_ = Spec("", "resources { device: 'cuda' }");
  absl::Time now_ = absl::UnixEpoch();
  State state_{.grace = absl::Seconds(30)};
  std::map<std::string, v1::JobRecord> disk_;
  std::map<std::string, Worker> workers_;
  // The jobs that were acknowledged and are not deleted.
  std::map<std::string, absl::Time> submitted_;
  int events_ = 0;
  int finished_gangs_ = 0;
  std::string broken_;
};

TEST(SimulatedCore, KeepsItsInvariantsOverAMillionEvents) {
  for (uint32_t seed = 1; seed <= 4; ++seed) {
    Simulation simulation(seed, Bug::kNone);
    EXPECT_EQ(simulation.Run(250'000), "") << "seed " << seed;
    EXPECT_GT(simulation.finished_gangs(), 10);
  }
}

TEST(SimulatedCore, CatchesEachPlantedBug) {
  const auto run = [](Bug bug) { return Simulation(1, bug).Run(250'000); };
  EXPECT_EQ(run(Bug::kHidesOldRanks), "a slot was given twice");
  EXPECT_EQ(run(Bug::kLosesWrites), "an acknowledged job was lost");
  EXPECT_EQ(run(Bug::kAcceptsOldAttempts), "a superseded report was accepted");
  EXPECT_EQ(run(Bug::kNeverAges), "a job starved");
}

}  // namespace
}  // namespace octet::server
