#include "server/admission.h"

#include <google/protobuf/util/message_differencer.h>

#include <climits>
#include <cmath>
#include <filesystem>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "common/job_requests.h"
#include "common/node_name.h"
#include "common/printable.h"
#include "common/spec/fields.h"
#include "common/spec/meaning.h"
#include "common/spec/parallelism.h"
#include "common/spec/spec.h"
#include "common/task.h"
#include "common/unknown_fields.h"
#include "server/demand.h"
#include "server/transition.h"

namespace octet::server {
namespace {

bool Repeats(const v1::JobRecord& record, const v1::JobSpec& spec, const v1::Task& task) {
  using google::protobuf::util::MessageDifferencer;
  return MessageDifferencer::Equals(record.job().spec(), spec) &&
         MessageDifferencer::Equals(record.job().task(), task);
}

absl::Status CheckCount(const char* what, int64_t count, int least, int most) {
  if (count >= least && count <= most) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(what, " from ", least, " to ", most, ", not ", count));
}

absl::Status CheckPlan(const v1::PlanTask& plan) {
  OCTET_RETURN_IF_ERROR(
      CheckCount("a plan's gpus_per_node is", plan.gpus_per_node(), 0, kMaxPlanRanks));
  OCTET_RETURN_IF_ERROR(CheckCount("a plan's ranks number", plan.ranks(), 0, kMaxPlanRanks));
  if (const double rate = plan.link_bits_per_second(); rate != 0 && !(rate >= 1 && rate <= 0x1p60))
    return absl::InvalidArgumentError(
        absl::StrCat("a plan's link cannot carry ", rate, " bits a second"));
  return CheckCount("the bytes of a plan's gpu number", std::ssize(plan.gpu()), 0,
                    kMaxGpuNameBytes);
}

absl::Status CheckGenerate(const v1::GenerateTask& task) {
  if (task.raw() && task.has_system()) {
    return absl::InvalidArgumentError("a raw prompt takes no system message; leave out either");
  }
  if (!std::isfinite(task.temperature()) || task.temperature() < 0) {
    return absl::InvalidArgumentError(absl::StrCat("the temperature is ", task.temperature(),
                                                   "; give a finite number that is at least 0"));
  }
  OCTET_RETURN_IF_ERROR(CheckCount("the bytes of a prompt number",
                                   std::ssize(task.prompt()) + std::ssize(task.system()), 0,
                                   kMaxPromptBytes));
  return CheckCount("max_tokens is", task.max_tokens(), 1, kMaxNewTokens);
}

absl::Status CheckUseOfCheckpoint(const v1::JobSpec& spec, const v1::Task& task) {
  if (spec.data().synthetic()) {
    return absl::InvalidArgumentError(
        "data.synthetic saves no weights; give a job with data.train");
  }
  if (const std::string choice = CheckpointOf(task); !IsCheckpointName(choice)) {
    OCTET_RETURN_IF_ERROR(CheckPath("the checkpoint", choice));
  }
  if (task.has_generate()) return CheckGenerate(task.generate());
  if (task.has_export_model())
    return CheckPath("the export's folder", task.export_model().folder());
  if (HasEvalData(spec)) return absl::OkStatus();
  return absl::InvalidArgumentError(
      "there is nothing to evaluate; set data.eval, as with --set data.eval=FILE");
}

absl::Status CheckTask(const v1::Task& task) {
  if (HasUnknownFields(task)) {
    return absl::InvalidArgumentError(
        "this octet-server does not know that task; upgrade the server");
  }
  if (task.has_preview()) {
    return CheckCount("a preview's samples number", task.preview().samples(), 1,
                      kMaxPreviewSamples);
  }
  if (task.has_bench()) {
    return CheckCount("a benchmark's steps number", task.bench().steps(), 1, kMaxBenchSteps);
  }
  return CheckPlan(task.plan());
}

// `..` stays, because only a worker can tell where it leads after a link.
std::string NormalFolder(const std::filesystem::path& folder) {
  std::filesystem::path normal;
  for (const std::filesystem::path& part : folder) {
    if (!part.empty() && part != ".") normal /= part;
  }
  return normal;
}

bool AnotherInstanceHasRanks(const State& state, const v1::Hello& hello) {
  for (const int64_t number : state.jobs.started()) {
    const v1::JobRecord& record = state.jobs.at(number);
    for (const int rank : RanksOn(record, hello.name())) {
      if (record.ranks(rank).worker_instance() != hello.instance()) return true;
    }
  }
  return false;
}

}  // namespace

absl::Status CheckPath(const char* what, const std::string& path) {
  if (path.starts_with('/') && path.size() < PATH_MAX && path == Printable(path))
    return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(what, " is ", Quoted(path), "; give an absolute path on the workers"));
}

absl::StatusOr<v1::JobSpec> AdmitSpec(const v1::JobSpec& spec, const v1::Task& task) {
  OCTET_RETURN_IF_ERROR(CheckTask(task));
  if (spec.ByteSizeLong() > kMaxSpecBytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("the spec has ", spec.ByteSizeLong(), " bytes and the limit is ",
                     kMaxSpecBytes, "; name a folder or a glob in place of many files"));
  }
  if (HasUnknownFields(spec)) {
    return absl::InvalidArgumentError(
        "the spec has settings that this octet-server does not know; upgrade the server");
  }
  OCTET_RETURN_IF_ERROR(ValidateSpec(spec));
  v1::JobSpec admitted = spec;
  admitted.set_output_dir(NormalFolder(admitted.output_dir()));
  if (task.has_preview() && spec.has_session())
    return absl::InvalidArgumentError("a session has no data to preview");
  if (UsesCheckpoint(task)) {
    OCTET_RETURN_IF_ERROR(CheckUseOfCheckpoint(admitted, task));
    admitted.mutable_resources()->clear_min_ranks();
  } else if (!IsTraining(task)) {
    admitted.mutable_resources()->set_ranks(1);
    admitted.mutable_resources()->clear_min_ranks();
  }
  admitted = WithDefaults(std::move(admitted));
  if (const v1::ResourcesSpec& wish = admitted.resources(); wish.min_ranks() > wish.ranks()) {
    return absl::InvalidArgumentError(absl::StrCat("resources.min_ranks is ", wish.min_ranks(),
                                                   ", but resources.ranks is ", wish.ranks(),
                                                   "; lower the first or raise the second"));
  }
  if (IsTraining(task) || UsesCheckpoint(task)) {
    const v1::ResourcesSpec& wish = admitted.resources();
    OCTET_RETURN_IF_ERROR(CheckRankMultiple(admitted.sharding(), "resources.ranks", wish.ranks()));
    OCTET_RETURN_IF_ERROR(
        CheckRankMultiple(admitted.sharding(), "resources.min_ranks", wish.min_ranks()));
  }
  return admitted;
}

absl::StatusOr<const v1::JobRecord*> AdmitSubmit(const JobTable& jobs, const v1::JobSpec& spec,
                                                 const v1::Task& task,
                                                 const std::string& request_id,
                                                 const std::string& owner) {
  if (request_id.size() > kMaxRequestIdBytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("request_id may have at most ", kMaxRequestIdBytes, " bytes"));
  }
  if (const v1::JobRecord* repeated = jobs.FindByRequest(request_id)) {
    if (repeated->job().owner() != owner) {
      return absl::AlreadyExistsError("another user has used this request_id; use a new one");
    }
    if (Repeats(*repeated, spec, task)) return repeated;
    return absl::AlreadyExistsError(absl::StrCat("this request_id made job ", repeated->job().id(),
                                                 " from another spec; use a new request_id"));
  }
  if (const v1::JobRecord* holder = jobs.FindByFolder(spec.output_dir());
      holder != nullptr && IsTraining(task)) {
    if (holder->job().owner() != owner) {
      return absl::AlreadyExistsError(
          absl::StrCat("output_dir ", spec.output_dir(), " is in use by job ", holder->job().id(),
                       " of ", holder->job().owner(), "; choose another folder"));
    }
    // A second client would add its gradients to those of the first.
    if (holder->job().spec().has_session()) {
      return absl::AlreadyExistsError(absl::StrCat(
          "output_dir ", spec.output_dir(), " is in use by the session ", holder->job().id(),
          "; close or cancel that, which saves it, or choose another folder"));
    }
    if (Repeats(*holder, spec, task) && !holder->cancelling()) return holder;
    return absl::AlreadyExistsError(
        absl::StrCat("output_dir ", spec.output_dir(), " is in use by job ", holder->job().id(),
                     holder->cancelling()
                         ? ", which is being cancelled; wait for it to end"
                         : ", which has another spec; choose another folder or cancel that job"));
  }
  if (jobs.queued().size() >= kMaxQueuedJobs) {
    return absl::ResourceExhaustedError(absl::StrCat("the queue is full with ", kMaxQueuedJobs,
                                                     " jobs; cancel some or submit later"));
  }
  return static_cast<const v1::JobRecord*>(nullptr);
}

absl::Status CheckLimits(const State& state, const v1::Job& job, absl::Time now) {
  const auto found = state.users.find(job.owner());
  if (found == state.users.end() || !TakesSlots(job.task())) return absl::OkStatus();
  const v1::User& user = found->second;
  const v1::ResourcesSpec& wish = job.spec().resources();
  if (user.has_max_priority() && wish.priority() > user.max_priority()) {
    return absl::PermissionDeniedError(
        absl::StrCat("resources.priority is ", wish.priority(), ", but max_priority of ",
                     user.name(), " is ", user.max_priority(), "; lower it, or ask an admin"));
  }
  if (!user.has_max_gpus()) return absl::OkStatus();
  const Demand demand = DemandOf(job, BestCapability(state, now));
  if (!demand.gpu || demand.min_ranks <= user.max_gpus()) return absl::OkStatus();
  return absl::PermissionDeniedError(absl::StrCat(
      demand.min_ranks < demand.ranks ? "resources.min_ranks" : "resources.ranks", " is ",
      demand.min_ranks, ", but max_gpus of ", user.name(), " is ", user.max_gpus(),
      user.max_gpus() > 0 ? "; lower it" : "; set resources.device to cpu", ", or ask an admin"));
}

absl::Status CheckBatch(const SubmittedTogether& batch) {
  OCTET_RETURN_IF_ERROR(
      CheckCount("the jobs of one call number", std::ssize(batch.jobs), 1, kMaxJobsPerSubmit));
  size_t bytes = 0;
  for (const Submitted& job : batch.jobs)
    bytes += job.spec.ByteSizeLong() + job.task.ByteSizeLong();
  if (bytes <= kMaxBatchBytes) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("the specs have ", bytes,
                                                 " bytes together and the limit is ",
                                                 kMaxBatchBytes, "; submit fewer at once"));
}

absl::Status AdmitWorker(const State& state, const v1::Hello& hello, absl::Time now) {
  OCTET_RETURN_IF_ERROR(CheckNodeName(hello.name()));
  const auto known = state.nodes.find(hello.name());
  if (known == state.nodes.end()) return absl::OkStatus();
  const NodeRecord& node = known->second;
  if (node.hello.instance() == hello.instance() || IsLost(state, node, now))
    return absl::OkStatus();
  const auto refuse = [&](const char* how) {
    return absl::AlreadyExistsError(
        absl::StrCat("another worker named ", hello.name(), how, "; give each its own --name"));
  };
  if (node.up()) return refuse(" is connected");
  const bool may_be_running = !node.hung_up && AnotherInstanceHasRanks(state, hello);
  if (may_be_running || (!node.leaving && node.namesakes.contains(hello.instance()))) {
    return refuse(" is out of contact, and keeps the name until its grace period is over");
  }
  return absl::OkStatus();
}

void NoteNamesake(State& state, const v1::Hello& hello) {
  constexpr size_t kMostNamesakes = 100;
  const auto known = state.nodes.find(hello.name());
  if (known == state.nodes.end() || !known->second.up()) return;
  std::set<std::string>& namesakes = known->second.namesakes;
  if (namesakes.size() == kMostNamesakes) namesakes.clear();
  namesakes.insert(hello.instance());
}

absl::Status UnknownJob(const std::string& id) {
  return absl::NotFoundError(absl::StrCat("there is no job `", absl::CEscape(id.substr(0, 64)),
                                          "`; `octet list` shows the jobs"));
}

absl::Status UnknownNode(const std::string& name) {
  return absl::NotFoundError(absl::StrCat("there is no node `", absl::CEscape(name.substr(0, 64)),
                                          "`; `octet nodes` shows the nodes"));
}

}  // namespace octet::server
