#include "server/state.h"

#include <algorithm>

#include "absl/strings/strip.h"
#include "common/spec/parallelism.h"
#include "common/task.h"

namespace octet::server {
namespace {

bool NeedsNewWorker(const v1::Job& job) {
  const v1::JobSpec& spec = job.spec();
  const std::string& objective = spec.objective().kind();
  const v1::EvalSpec& eval = spec.eval();
  const v1::ColumnsSpec& columns = spec.data().columns();
  return UsesCheckpoint(job.task()) || spec.has_adapter() || spec.has_session() ||
         spec.has_tracking() || objective == "dpo" || objective == "masked_lm" ||
         columns.has_chosen() || columns.has_rejected() || !spec.training().freeze().empty() ||
         spec.objective().balance_weight() > 0 || spec.training().has_fractional_epochs() ||
         spec.optimizer().min_learning_rate() > 0 || spec.checkpoint().every_epochs() > 0 ||
         eval.every_epochs() > 0 || eval.at_start() || eval.patience() > 0 || eval.export_best() ||
         RankMultiple(spec.sharding()) > 1;
}

bool HoldsFolder(const v1::Job& job) { return !IsFinal(job) && !IsTask(job); }

}  // namespace

bool IsStarted(const v1::Job& job) {
  return job.state() == v1::JOB_STATE_PREPARING || job.state() == v1::JOB_STATE_RUNNING;
}

bool IsTask(const v1::Job& job) { return !IsTraining(job.task()); }

bool IsEnding(const v1::JobRecord& record) {
  return record.stopping() || record.interruption() != v1::INTERRUPTION_UNSPECIFIED;
}

std::string StateName(v1::JobState state) {
  return std::string(absl::StripPrefix(v1::JobState_Name(state), "JOB_STATE_"));
}

google::protobuf::Timestamp ToTimestamp(absl::Time time) {
  const timespec parts = absl::ToTimespec(time);
  google::protobuf::Timestamp timestamp;
  timestamp.set_seconds(parts.tv_sec);
  timestamp.set_nanos(static_cast<int32_t>(parts.tv_nsec));
  return timestamp;
}

absl::Time ToTime(const google::protobuf::Timestamp& timestamp) {
  return absl::FromUnixSeconds(timestamp.seconds()) + absl::Nanoseconds(timestamp.nanos());
}

Wish WishOf(const v1::Job& job) {
  const v1::ResourcesSpec& resources = job.spec().resources();
  const v1::JobSpec& chosen = job.plan().has_spec() ? job.plan().spec() : job.spec();
  const int ranks = std::max(resources.ranks(), 1);
  return {.owner = job.owner(),
          .task = job.task().kind_case(),
          .device = chosen.resources().device(),
          .fp8 = chosen.precision().compute() == "fp8",
          .has_trained = job.has_plan(),
          .needs_new_worker = NeedsNewWorker(job),
          .min_ranks = resources.has_min_ranks() ? resources.min_ranks() : ranks,
          .ranks = ranks};
}

Holding HoldingOf(const v1::Job& job) {
  if (job.state() == v1::JOB_STATE_QUEUED) return {.queued_jobs = IsTask(job) ? 0 : 1};
  if (!IsStarted(job) || !TakesSlots(job.task())) return {};
  const int gpus =
      static_cast<int>(std::ranges::count_if(job.placements(), &v1::Placement::has_gpu));
  return {.gpus = gpus, .cpu_slots = job.placements_size() - gpus};
}

Holding JobTable::HeldBy(const std::string& owner) const {
  const auto found = holdings_.find(owner);
  return found == holdings_.end() ? Holding() : found->second;
}

void JobTable::Count(const v1::Job& job, int sign) {
  const Holding part = HoldingOf(job);
  Holding& sum = holdings_[job.owner()];
  sum.gpus += sign * part.gpus;
  sum.cpu_slots += sign * part.cpu_slots;
  sum.queued_jobs += sign * part.queued_jobs;
  if (sum.gpus + sum.cpu_slots + sum.queued_jobs == 0) holdings_.erase(job.owner());
}

void JobTable::Put(v1::JobRecord record) {
  const v1::Job& job = record.job();
  const int64_t number = record.number();
  Erase(job.id());
  by_id_[job.id()] = number;
  for (const std::string& request_id : record.request_ids()) by_request_[request_id] = number;
  if (HoldsFolder(job)) by_folder_[job.spec().output_dir()] = number;
  if (job.state() == v1::JOB_STATE_QUEUED) {
    queued_.insert(TurnOf(record));
    lanes_[WishOf(job)].insert(TurnOf(record));
  }
  if (IsStarted(job)) started_.insert(number);
  if (IsFinal(job) && IsTask(job)) ended_tasks_.insert(number);
  Count(job, 1);
  records_[number] = std::move(record);
}

void JobTable::Erase(const std::string& id) {
  const v1::JobRecord* record = Find(id);
  if (record == nullptr) return;
  const int64_t number = record->number();
  for (const std::string& request_id : record->request_ids()) by_request_.erase(request_id);
  if (HoldsFolder(record->job())) by_folder_.erase(record->job().spec().output_dir());
  by_id_.erase(id);
  if (queued_.erase(TurnOf(*record)) > 0) {
    const auto lane = lanes_.find(WishOf(record->job()));
    lane->second.erase(TurnOf(*record));
    if (lane->second.empty()) lanes_.erase(lane);
  }
  ended_tasks_.erase(number);
  started_.erase(number);
  Count(record->job(), -1);
  records_.erase(number);
}

const v1::JobRecord* JobTable::Find(const std::string& id) const { return Find(by_id_, id); }

const v1::JobRecord* JobTable::FindByRequest(const std::string& request_id) const {
  return Find(by_request_, request_id);
}

const v1::JobRecord* JobTable::FindByFolder(const std::string& folder) const {
  return Find(by_folder_, folder);
}

const v1::JobRecord* JobTable::Find(const Index& index, const std::string& key) const {
  const auto found = index.find(key);
  return found == index.end() ? nullptr : &at(found->second);
}

JobTable::Turn TurnOf(const v1::JobRecord& record) {
  return {-record.job().spec().resources().priority(), record.number()};
}

RankKey KeyOf(const v1::RankId& id) { return {id.job_id(), id.attempt(), id.rank()}; }

bool IsLost(const State& state, const NodeRecord& node, absl::Time now) {
  return node.down_since && now - *node.down_since >= state.grace;
}

}  // namespace octet::server
