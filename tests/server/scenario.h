#pragma once

#include <google/protobuf/text_format.h>

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "server/core.h"
#include "server/store.h"
#include "server/views.h"
#include "tests/testing/fixtures.h"

namespace octet::server {

template <typename Message>
Message Parse(const std::string& text) {
  Message message;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &message)) << text;
  return message;
}

// A spec that writes to /runs/`folder`, with `more` in text format. Unless that says otherwise, the
// job's first failure is final.
inline v1::JobSpec Spec(const std::string& folder, const std::string& more = "") {
  auto spec = Parse<v1::JobSpec>("resources { max_restarts: 0 }");
  spec.MergeFrom(Parse<v1::JobSpec>("output_dir: '/runs/" + folder +
                                    "' model { path: '/model' } data { train: '/data' } " + more));
  return spec;
}

// The commands that start, save and end ranks.
inline std::vector<std::string> Orders(const Effects& effects) {
  std::vector<std::string> orders;
  for (const auto& [node, message] : effects.commands) {
    const v1::RankStart& start = message.start();
    const v1::SaveOrder& order = message.save();
    if (message.has_start()) {
      orders.push_back(absl::StrCat("start ", start.job_id(), " on ", node,
                                    start.has_gpu() ? absl::StrCat(" gpu ", start.gpu()) : ""));
    } else if (message.has_stop()) {
      orders.push_back(
          absl::StrCat(message.kill() ? "kill " : "stop ", message.stop().job_id(), " on ", node));
    } else if (message.has_save()) {
      orders.push_back(absl::StrCat(order.save().stop() ? "save and stop " : "save ",
                                    order.id().job_id(), " on ", node));
    }
  }
  return orders;
}

// Drives the core with a clock of its own. Messages are given in text format.
class Scenario : public ::testing::Test {
 protected:
  static constexpr absl::Duration kGrace = absl::Seconds(30);
  static constexpr char kSuccess[] = "event { result { summary: 'done' } }";

  absl::StatusOr<Effects> Try(const Event& event) { return Apply(state_, event, now_); }

  // The event must be accepted. It is stored too, if the scenario has a store.
  Effects Do(const Event& event) {
    Effects effects = Try(event).value();
    if (store_ != nullptr) {
      EXPECT_EQ(store_->Commit(state_, effects), absl::OkStatus());
    }
    return effects;
  }

  Effects Submit(const std::string& id, const std::string& more = "") {
    return Do(Submitted{.spec = Spec(id, more), .job_id = id});
  }

  Effects Connect(const std::string& name, const std::string& more = "cpu_slots: 1",
                  const std::string& instance = "first") {
    auto hello = Parse<v1::Hello>("name: '" + name + "' instance: '" + instance + "' " + more);
    hello.set_supports_recovery(!more.ends_with("supports_recovery: false"));
    return Do(WorkerConnected{hello});
  }

  // The reports are numbered from `first`.
  Effects Report(const std::string& node, const std::string& id, int64_t first,
                 const std::vector<std::string>& reports, int attempt = 1, int rank = 0) {
    v1::ReportBatch batch;
    batch.mutable_id()->set_job_id(id);
    batch.mutable_id()->set_attempt(attempt);
    batch.mutable_id()->set_rank(rank);
    for (const std::string& text : reports) {
      (*batch.add_reports() = Parse<v1::Report>(text)).set_sequence(first++);
    }
    return Do(WorkerReported{node, batch});
  }

  Effects Pass(absl::Duration time) {
    now_ += time;
    return Do(TimePassed{});
  }

  v1::Job Job(const std::string& id) { return DescribeJob(state_, *state_.jobs.Find(id), now_); }

  // The node of each rank, for nodes with names of one letter.
  std::string Nodes(const std::string& id) {
    std::string nodes;
    const v1::Job job = Job(id);
    for (const v1::Placement& placement : job.placements()) nodes += placement.node();
    return nodes;
  }

  State state_{.grace = kGrace};
  absl::Time now_ = absl::FromUnixSeconds(1'000'000);
  std::unique_ptr<Store> store_;
};

}  // namespace octet::server
