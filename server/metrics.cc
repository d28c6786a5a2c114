#include "server/metrics.h"

#include <algorithm>
#include <map>
#include <optional>
#include <string>

#include "absl/strings/match.h"
#include "common/version.h"
#include "server/bottleneck.h"
#include "server/recovery.h"
#include "server/timing.h"
#include "server/views.h"

namespace octet::server {
namespace {

using Labels = std::vector<prometheus::ClientMetric::Label>;

constexpr size_t kSeriesPerSpell = 1000;

class Snapshot {
 public:
  // A name that ends in `_total` is a counter, and any other a gauge.
  void Add(const std::string& name, const char* help, Labels labels, double value) {
    prometheus::MetricFamily& family = families_[name];
    if (family.name.empty()) {
      family = {.name = "octet_" + name,
                .help = help,
                .type = absl::EndsWith(name, "_total") ? prometheus::MetricType::Counter
                                                       : prometheus::MetricType::Gauge};
    }
    family.metric.push_back({.label = std::move(labels), .counter = {value}, .gauge = {value}});
    ++size_;
  }

  size_t size() const { return size_; }

  std::vector<prometheus::MetricFamily> Take() {
    std::vector<prometheus::MetricFamily> families;
    families.reserve(families_.size());
    for (auto& [name, family] : families_) families.push_back(std::move(family));
    return families;
  }

 private:
  std::map<std::string, prometheus::MetricFamily> families_;
  size_t size_ = 0;
};

void AddTotals(Snapshot& out, const v1::Job& job) {
  const Labels id = {{"job_id", job.id()}};
  const v1::JobTotals& totals = job.totals();
  out.Add("job_tokens_total", "Tokens trained on, without padding.", id, totals.tokens());
  out.Add("job_samples_total", "Samples trained on.", id, totals.samples());
  out.Add("job_steps_total", "Steps run, skipped ones included.", id, totals.steps());
  out.Add("job_skipped_steps_total", "Steps that were not finite and changed nothing.", id,
          totals.skipped_steps());
}

void AddSurvival(Snapshot& out, const v1::JobRecord& record, absl::Time now) {
  const v1::Job& job = record.job();
  const Labels id = {{"job_id", job.id()}};
  out.Add("job_restarts_total", "Attempts that failed and were followed by another.", id,
          job.restarts());
  if (job.has_last_step()) {
    out.Add("job_goodput_ratio",
            "Share of the time since the first start that went into new steps.", id,
            Goodput(record, now));
  }
  if (job.has_checkpoint_time()) {
    out.Add("job_last_checkpoint_timestamp_seconds", "When the latest checkpoint was committed.",
            id, absl::ToDoubleSeconds(ToTime(job.checkpoint_time()) - absl::UnixEpoch()));
  }
}

void AddLastStep(Snapshot& out, const State& state, const v1::Job& job) {
  const Labels id = {{"job_id", job.id()}};
  const v1::StepReport& step = job.last_step();
  // A sum over jobs should be the cluster's present speed.
  const bool training = IsStarted(job) && state.nodes.at(job.placements(0).node()).up();
  out.Add("job_tokens_per_second", "Speed over recent steps; 0 unless the job is reporting.", id,
          training ? job.tokens_per_second() : 0);
  if (step.has_mfu()) {
    out.Add("job_mfu_ratio", "Model FLOPs over the card's dense BF16 peak.", id, step.mfu());
  }
  if (const double rows = step.tokens() + step.padding_tokens(); rows > 0) {
    out.Add("job_padding_ratio", "Share of the last step's rows that were padding.", id,
            step.padding_tokens() / rows);
  }
  out.Add("job_loss", "Training loss of the last step.", id, step.loss());
  if (job.has_eval_loss()) {
    out.Add("job_eval_loss", "Latest loss on the evaluation data.", id, job.eval_loss());
  }
  out.Add("job_grad_norm", "Gradient norm before clipping.", id, step.grad_norm());
  out.Add("job_learning_rate", "Learning rate of the last step.", id, step.learning_rate());
  out.Add("job_loss_scale", "Loss scale; 1 unless loss scaling is on.", id, step.loss_scale());
  if (step.has_balance_loss()) {
    out.Add("job_balance_loss", "The experts' balancing loss of the last step.", id,
            step.balance_loss());
  }
  for (const auto& [layer, load] : step.expert_load()) {
    out.Add("job_expert_load_ratio", "Tokens of the layer's busiest expert over the mean.",
            {{"job_id", job.id()}, {"layer", std::to_string(layer)}}, load);
  }
  for (const v1::Fp8Report& fp8 : step.fp8()) {
    const Labels role = {{"job_id", job.id()}, {"role", fp8.role()}};
    out.Add("job_fp8_scale", "Smallest scale over the role's FP8 tensors.", role, fp8.scale());
    out.Add("job_fp8_saturation_ratio", "Share of values clipped by the cast to FP8.", role,
            fp8.saturation_ratio());
    out.Add("job_fp8_underflow_ratio", "Share of values that the cast to FP8 made zero.", role,
            fp8.underflow_ratio());
  }
}

void AddTime(Snapshot& out, const v1::JobRecord& record) {
  const v1::Job& job = record.job();
  const auto add_phase = [&](const char* phase, double seconds) {
    out.Add("job_phase_seconds_total",
            "Wall time of steps, saves and evaluations, by where it went.",
            {{"job_id", job.id()}, {"phase", phase}}, seconds);
  };
  const std::optional<v1::Bottleneck> bottleneck = FindBottleneck(record);
  for (const auto& [cause, seconds] : Causes(job.totals().phase_seconds())) {
    add_phase(cause, seconds);
    if (!bottleneck) continue;
    out.Add("job_bottleneck", "1 for what limits the job's speed, and 0 for the other causes.",
            {{"job_id", job.id()}, {"cause", cause}}, bottleneck->cause() == cause ? 1 : 0);
  }
  add_phase("eval", job.totals().phase_seconds().eval());
}

void AddNetwork(Snapshot& out, const v1::Job& job) {
  for (const v1::DimensionReport& sum : job.totals().dimensions()) {
    const Labels labels = {{"job_id", job.id()}, {"dimension", sum.name()}};
    out.Add("job_dimension_bytes_total", "Bytes that one rank sent in this dimension of the mesh.",
            labels, sum.bytes());
    out.Add("job_dimension_wait_seconds_total",
            "Time for which this dimension's groups held up the busiest rank.", labels,
            sum.wait_seconds());
  }
  for (const v1::CollectiveReport& sum : job.totals().collectives()) {
    const Labels labels = {
        {"job_id", job.id()}, {"collective", sum.collective()}, {"link", sum.link()}};
    out.Add("job_collective_bytes_total", "Bytes that one rank sent.", labels, sum.bytes());
    out.Add("job_collective_seconds_total", "Time of transfer, without waiting for late ranks.",
            labels, sum.seconds());
    double bytes = 0;
    double seconds = 0;
    for (const v1::CollectiveReport& last : job.last_step().collectives()) {
      if (last.collective() != sum.collective() || last.link() != sum.link()) continue;
      bytes += last.bytes();
      seconds += last.seconds();
    }
    if (seconds <= 0) continue;
    out.Add("job_bus_bandwidth_bytes_per_second",
            "Bytes that one rank sent in the last step, over their time of transfer.", labels,
            bytes / seconds);
  }
}

void AddRanks(Snapshot& out, const v1::Job& job) {
  const auto& ranks = job.last_step().ranks();
  for (int rank = 0; rank < std::min(ranks.size(), job.placements_size()); ++rank) {
    const Labels labels = {{"job_id", job.id()},
                           {"rank", std::to_string(rank)},
                           {"node", job.placements(rank).node()}};
    out.Add("rank_compute_seconds", "Time that the rank computed in the last step.", labels,
            ranks[rank].compute_seconds());
    out.Add("rank_data_seconds", "Time that the rank waited for samples in the last step.", labels,
            ranks[rank].data_seconds());
    out.Add("rank_wait_seconds", "Time that collectives blocked the rank in the last step.", labels,
            ranks[rank].wait_seconds());
    out.Add("rank_memory_bytes", "Memory that the rank has allocated on its device.", labels,
            ranks[rank].memory_bytes());
  }
}

void AddJob(Snapshot& out, const State& state, const v1::JobRecord& record, absl::Time now) {
  const v1::Job& job = record.job();
  out.Add("job_info", "Always 1; the labels describe the job.",
          {{"job_id", job.id()}, {"name", job.spec().name()}}, 1);
  out.Add("job_state", "1 for the job's present state.",
          {{"job_id", job.id()}, {"state", StateName(job.state())}}, 1);
  if (job.attempt() == 0) return;
  out.Add("job_owner", "Always 1; the label says who submitted the job.",
          {{"job_id", job.id()}, {"owner", job.owner()}}, 1);
  AddTotals(out, job);
  AddSurvival(out, record, now);
  if (!job.has_last_step()) return;
  AddLastStep(out, state, job);
  AddTime(out, record);
  AddNetwork(out, job);
  AddRanks(out, job);
}

void AddNode(Snapshot& out, const v1::Node& node) {
  out.Add("node_up", "Whether the worker is connected.", {{"node", node.name()}},
          node.up() ? 1 : 0);
  out.Add("node_drained", "Whether the node is kept from new jobs.", {{"node", node.name()}},
          node.drained() ? 1 : 0);
  const auto add_slots = [&](const char* device, int all, int free) {
    const Labels labels = {{"node", node.name()}, {"device", device}};
    out.Add("node_slots", "Ranks that the worker can run at once.", labels, all);
    out.Add("node_free_slots", "Slots that a job could take now.", labels, free);
  };
  add_slots("cpu", node.cpu_slots(), node.free_cpu_slots());
  add_slots("cuda", node.gpus_size(), node.free_gpus());
}

void AddOwners(Snapshot& out, const State& state, absl::Time now) {
  for (const v1::User& user : DescribeUsers(state, now)) {
    const Labels owner = {{"owner", user.name()}};
    out.Add("owner_gpu_seconds_total", "Time for which the owner's jobs have held GPUs.", owner,
            user.gpu_seconds());
    out.Add("owner_gpus", "GPUs that the owner's jobs hold.", owner, user.gpus());
    out.Add("owner_queued_jobs", "The owner's jobs that wait.", owner, user.queued_jobs());
    if (user.has_max_gpus()) {
      out.Add("owner_max_gpus", "The most GPUs that the owner may hold.", owner, user.max_gpus());
    }
  }
  out.Add("server_users_file_failing", "Whether the users file is refused as it is now.", {},
          state.users_file_problem.empty() ? 0 : 1);
}

void AddStorage(Snapshot& out, const State& state) {
  out.Add("server_storage_failing",
          "Whether the server cannot store changes or has lost its database.", {},
          state.storage_failing || state.database_lost ? 1 : 0);
  out.Add("server_storage_errors_total", "Changes that could not be stored.", {},
          state.storage_errors);
}

void AddGpu(Snapshot& out, const std::string& node, const v1::GpuStatus& gpu) {
  const Labels labels = {{"node", node}, {"gpu", std::to_string(gpu.index())}};
  if (gpu.has_utilization()) {
    out.Add("node_gpu_utilization_ratio", "Share of the time in which a kernel ran.", labels,
            gpu.utilization());
  }
  if (gpu.has_power_watts()) {
    out.Add("node_gpu_power_watts", "Power that the card draws.", labels, gpu.power_watts());
  }
  if (gpu.has_temperature_celsius()) {
    out.Add("node_gpu_temperature_celsius", "Temperature of the chip.", labels,
            gpu.temperature_celsius());
  }
}

}  // namespace

std::vector<prometheus::MetricFamily> CollectMetrics(const StateReader& read, absl::Time now) {
  Snapshot out;
  std::map<int, int> jobs_in_state;
  for (std::optional<int64_t> first = 0; first;) {
    read([&](const State& state) {
      const auto& all = state.jobs.all();
      auto next = all.lower_bound(*first);
      for (const size_t enough = out.size() + kSeriesPerSpell;
           next != all.end() && out.size() < enough; ++next) {
        const v1::Job& job = next->second.job();
        if (IsTask(job)) continue;
        ++jobs_in_state[job.state()];
        if (IsFinal(job) && now - ToTime(job.end_time()) >= kMetricsLinger) continue;
        AddJob(out, state, next->second, now);
      }
      first = next == all.end() ? std::nullopt : std::optional(next->first);
    });
  }
  std::vector<v1::Node> nodes;
  std::vector<v1::WorkerStatus> statuses;
  read([&](const State& state) {
    AddStorage(out, state);
    AddOwners(out, state, now);
    nodes = DescribeNodes(state);
    for (const v1::Node& node : nodes) statuses.push_back(state.nodes.at(node.name()).status);
  });
  for (size_t index = 0; index < nodes.size(); ++index) {
    AddNode(out, nodes[index]);
    for (const v1::GpuStatus& gpu : statuses[index].gpus()) AddGpu(out, nodes[index].name(), gpu);
  }
  out.Add("server_info", "Always 1; the labels describe the server.", {{"version", Version()}}, 1);
  for (int value = v1::JOB_STATE_QUEUED; value <= v1::JobState_MAX; ++value) {
    out.Add("server_jobs", "Jobs in each state.",
            {{"state", StateName(static_cast<v1::JobState>(value))}}, jobs_in_state[value]);
  }
  return out.Take();
}

}  // namespace octet::server
