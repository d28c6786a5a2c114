#include "server/metrics.h"

#include <map>
#include <string>

#include "absl/strings/match.h"
#include "common/version.h"
#include "server/views.h"

namespace octet::server {
namespace {

using Labels = std::vector<prometheus::ClientMetric::Label>;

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
  }

  std::vector<prometheus::MetricFamily> Take() {
    std::vector<prometheus::MetricFamily> families;
    families.reserve(families_.size());
    for (auto& [name, family] : families_) families.push_back(std::move(family));
    return families;
  }

 private:
  std::map<std::string, prometheus::MetricFamily> families_;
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
  for (const v1::Fp8Report& fp8 : step.fp8()) {
    const Labels role = {{"job_id", job.id()}, {"role", fp8.role()}};
    out.Add("job_fp8_scale", "Smallest scale over the role's FP8 tensors.", role, fp8.scale());
    out.Add("job_fp8_saturation_ratio", "Share of values clipped by the cast to FP8.", role,
            fp8.saturation_ratio());
    out.Add("job_fp8_underflow_ratio", "Share of values that the cast to FP8 made zero.", role,
            fp8.underflow_ratio());
  }
}

void AddJob(Snapshot& out, const State& state, const v1::Job& job) {
  out.Add("job_info", "Always 1; the labels describe the job.",
          {{"job_id", job.id()}, {"name", job.spec().name()}}, 1);
  out.Add("job_state", "1 for the job's present state.",
          {{"job_id", job.id()}, {"state", StateName(job.state())}}, 1);
  if (job.attempt() > 0) AddTotals(out, job);
  if (job.has_last_step()) AddLastStep(out, state, job);
}

void AddNode(Snapshot& out, const v1::Node& node) {
  out.Add("node_up", "Whether the worker is connected.", {{"node", node.name()}},
          node.up() ? 1 : 0);
  const auto add_slots = [&](const char* device, int all, int free) {
    const Labels labels = {{"node", node.name()}, {"device", device}};
    out.Add("node_slots", "Ranks that the worker can run at once.", labels, all);
    out.Add("node_free_slots", "Slots that a job could take now.", labels, free);
  };
  add_slots("cpu", node.cpu_slots(), node.free_cpu_slots());
  add_slots("cuda", node.gpus_size(), node.free_gpus());
}

}  // namespace

std::vector<prometheus::MetricFamily> CollectMetrics(const State& state, absl::Time now) {
  Snapshot out;
  std::map<int, int> jobs_in_state;
  for (const auto& [number, record] : state.jobs.all()) {
    const v1::Job& job = record.job();
    ++jobs_in_state[job.state()];
    if (!IsFinal(job) || now - ToTime(job.end_time()) < kMetricsLinger) AddJob(out, state, job);
  }
  for (const v1::Node& node : DescribeNodes(state)) AddNode(out, node);
  out.Add("server_info", "Always 1; the labels describe the server.", {{"version", Version()}}, 1);
  for (int value = v1::JOB_STATE_QUEUED; value <= v1::JobState_MAX; ++value) {
    out.Add("server_jobs", "Jobs in each state.",
            {{"state", StateName(static_cast<v1::JobState>(value))}}, jobs_in_state[value]);
  }
  return out.Take();
}

}  // namespace octet::server
