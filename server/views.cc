#include "server/views.h"

#include <algorithm>
#include <iterator>
#include <map>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "server/bottleneck.h"
#include "server/pools.h"
#include "server/scheduler.h"

namespace octet::server {
namespace {

// A page ends once it has passed this, which keeps it under gRPC's limit of 4 MiB.
constexpr size_t kPageBytes = 2 << 20;

absl::StatusOr<int> PageSize(int requested) {
  if (requested < 0) return absl::InvalidArgumentError("page_size cannot be negative");
  return requested == 0 ? 100 : std::min(requested, 1000);
}

}  // namespace

v1::Job DescribeJob(const State& state, const v1::JobRecord& record, absl::Time now) {
  v1::Job job = record.job();
  if (job.state() == v1::JOB_STATE_QUEUED) job.set_reason(WaitReason(state, job, now));
  if (auto bottleneck = FindBottleneck(record)) *job.mutable_bottleneck() = *std::move(bottleneck);
  if (!IsStarted(job)) return job;
  if (record.cancelling()) {
    job.set_reason("cancelling: waiting for the ranks to end");
  } else if (record.outcome().has_failure()) {
    job.set_reason("failing: " + record.outcome().failure().message());
    return job;
  }
  for (const v1::Placement& placement : job.placements()) {
    if (!state.nodes.at(placement.node()).up()) {
      job.set_reason(absl::StrCat("worker ", placement.node(), " is out of contact; it has ",
                                  absl::FormatDuration(state.grace), " to return"));
    }
  }
  return job;
}

std::vector<v1::Node> DescribeNodes(const State& state) {
  std::map<std::string, v1::Node> nodes;
  for (const auto& [name, record] : state.nodes) {
    v1::Node& node = nodes[name];
    node.set_name(name);
    node.set_up(record.up());
    node.set_drained(record.drained);
    node.set_version(record.hello.version());
    node.set_cpu_slots(record.hello.cpu_slots());
    *node.mutable_gpus() = record.hello.gpus();
    node.set_gpu_problem(record.hello.gpu_problem());
  }
  for (const auto& [name, vacancy] : Vacancies(state)) {
    nodes.at(name).set_free_cpu_slots(vacancy.cpu_slots);
    nodes.at(name).set_free_gpus(static_cast<int>(vacancy.gpus.size()));
  }
  for (const int64_t number : state.jobs.started()) {
    const v1::Job& job = state.jobs.at(number).job();
    if (!TakesSlots(job)) continue;
    for (const v1::Placement& placement : job.placements()) {
      v1::Node& node = nodes.at(placement.node());
      if (std::ranges::count(node.job_ids(), job.id()) == 0) node.add_job_ids(job.id());
    }
  }
  std::vector<v1::Node> list;
  list.reserve(nodes.size());
  for (auto& [name, node] : nodes) list.push_back(std::move(node));
  return list;
}

absl::StatusOr<v1::ListJobsResponse> PageOfJobs(const State& state,
                                                const v1::ListJobsRequest& request,
                                                absl::Time now) {
  OCTET_ASSIGN_OR_RETURN(const int size, PageSize(request.page_size()));
  int64_t newest = state.jobs.NextNumber();
  if (!request.page_token().empty() && !absl::SimpleAtoi(request.page_token(), &newest)) {
    return absl::InvalidArgumentError("page_token must be the next_page_token of an earlier page");
  }
  v1::ListJobsResponse page;
  size_t bytes = 0;
  const auto& all = state.jobs.all();
  for (auto next = std::make_reverse_iterator(all.upper_bound(newest)); next != all.rend();
       ++next) {
    if (IsTask(next->second.job())) continue;
    if (page.jobs_size() == size || bytes > kPageBytes) {
      page.set_next_page_token(absl::StrCat(next->first));
      break;
    }
    bytes += (*page.add_jobs() = DescribeJob(state, next->second, now)).ByteSizeLong();
  }
  return page;
}

absl::StatusOr<v1::ListNodesResponse> PageOfNodes(const State& state,
                                                  const v1::ListNodesRequest& request) {
  OCTET_ASSIGN_OR_RETURN(const int size, PageSize(request.page_size()));
  v1::ListNodesResponse page;
  size_t bytes = 0;
  for (v1::Node& node : DescribeNodes(state)) {
    if (node.name() < request.page_token()) continue;
    if (page.nodes_size() == size || bytes > kPageBytes) {
      page.set_next_page_token(node.name());
      break;
    }
    bytes += (*page.add_nodes() = std::move(node)).ByteSizeLong();
  }
  return page;
}

}  // namespace octet::server
