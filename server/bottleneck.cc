#include "server/bottleneck.h"

#include <algorithm>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace octet::server {
namespace {

// The share of a step from which a wait is worth a mention.
constexpr double kNotableShare = 0.1;

struct Wait {
  std::string cause;
  double seconds = 0;
  // What takes the time, as the subject of a sentence.
  std::string subject;
  std::string advice;
  std::optional<int> rank;
};

std::string Percent(double share) { return absl::StrFormat("%.0f%%", 100 * share); }

std::string BatchField(const v1::Job& job) {
  return job.spec().training().has_batch_tokens() ? "training.batch_tokens"
                                                  : "training.batch_samples";
}

std::string CheckpointField(const v1::Job& job) {
  return job.spec().checkpoint().every_epochs() > 0 ? "checkpoint.every_epochs"
                                                    : "checkpoint.every_steps";
}

bool HasSeveralRanksOnSeveralNodes(const v1::Job& job) {
  const auto& ranks = job.placements();
  return ranks.size() > 2 && ranks[0].node() == ranks[1].node() &&
         ranks[0].node() != ranks.rbegin()->node();
}

std::string NetworkName(const v1::Job& job) {
  const std::string& kind = job.plan().transport().kind();
  if (kind.empty()) return "the network";
  return kind == "tcp" ? "the network (TCP)" : "the network (InfiniBand or RoCE)";
}

std::string NetworkAdvice(const v1::Job& job) {
  if (const v1::Transport& transport = job.plan().transport();
      transport.kind() == "tcp" && !transport.problem().empty()) {
    return "InfiniBand or RoCE is there but unused, as " + transport.problem();
  }
  const auto& dimensions = job.last_step().dimensions();
  const auto longest = std::ranges::max_element(dimensions, {}, &v1::DimensionReport::wait_seconds);
  if (longest != dimensions.end() && longest->name() != "data") {
    return absl::StrCat("most of it is for sharding.", longest->name(),
                        ", so lower that, or compare layouts with `octet plan --link`");
  }
  // What `auto` chose already has the least traffic that fits.
  const std::string& asked = job.spec().sharding().strategy();
  if (HasSeveralRanksOnSeveralNodes(job) && (asked == "full_shard" || asked == "shard_grad_op")) {
    return absl::StrCat("set sharding.strategy to ",
                        asked == "full_shard" ? "hybrid_shard" : "hybrid_shard_zero2",
                        ", which gathers weights within a node");
  }
  const v1::PrecisionSpec& precision = job.plan().spec().precision();
  if (precision.compute() != "fp32" && precision.communication() != "fp8") {
    return "set precision.communication to fp8";
  }
  if (asked == "full_shard") return "set sharding.strategy to auto, which sends less if it fits";
  return absl::StrCat("raise ", BatchField(job), ", so that a step computes more for its traffic");
}

std::string ComputeAdvice(const v1::Job& job) {
  if (!job.placements(0).has_gpu()) return "a GPU (resources.device) would be far faster";
  if (job.plan().spec().precision().compute() == "bf16") {
    return "`octet bench` shows whether precision.compute fp8 is faster";
  }
  return "more GPUs (resources.ranks) would be faster";
}

// Saves are rare, so recent steps say little about them: this is the mean over the whole job.
double CheckpointSeconds(const v1::Job& job) {
  return job.totals().phase_seconds().checkpoint() /
         static_cast<double>(std::max<int64_t>(job.totals().steps(), 1));
}

Wait LongestWait(const v1::JobRecord& record) {
  const v1::Job& job = record.job();
  const v1::PhaseSeconds& phases = record.step_phases();
  const auto busy = [](const v1::RankRecord& r) { return r.compute_seconds() + r.data_seconds(); };
  const auto [fastest, slowest] = std::ranges::minmax_element(record.ranks(), {}, busy);
  const int rank = static_cast<int>(slowest - record.ranks().begin());
  const std::string& node = job.placements(rank).node();

  Wait data{.cause = "data",
            .seconds = phases.data(),
            .subject = "reading samples",
            .advice = "put the data and the workers' OCTET_CACHE on a local disk"};
  if (record.job().spec().has_session()) {
    data.subject = "waiting for the session's client";
    data.advice = "send more samples in each call, or prepare them beside the last one";
  }
  Wait straggler{.cause = "straggler",
                 .seconds = phases.straggler(),
                 .subject = absl::StrCat("waiting for rank ", rank, " on node ", node),
                 .advice = absl::StrCat("look for other load or a throttled device there, or run "
                                        "without it (`octet drain ",
                                        node, "`)"),
                 .rank = rank};
  if (slowest->data_seconds() - fastest->data_seconds() >
      slowest->compute_seconds() - fastest->compute_seconds()) {
    // That rank is late because its samples are.
    data.seconds += std::exchange(straggler.seconds, 0);
  } else if (job.last_step().samples() > 0 && job.last_step().samples() < record.ranks_size()) {
    straggler.advice = absl::StrCat("raise ", BatchField(job), ", so that every rank has samples");
  }
  const Wait network{.cause = "network",
                     .seconds = phases.network(),
                     .subject = NetworkName(job),
                     .advice = NetworkAdvice(job)};
  const Wait offload{
      .cause = "offload",
      .seconds = phases.offload(),
      .subject = "copying to and from the host or the disk",
      .advice = absl::StrCat(
          "raise memory.limit or resources.ranks, so that less is offloaded, or raise ",
          BatchField(job))};
  const Wait bubble{
      .cause = "bubble",
      .seconds = phases.bubble(),
      .subject = "waiting for the pipeline's other stages",
      .advice = absl::StrCat("raise ", BatchField(job),
                             " or sharding.pipeline_chunks, or lower sharding.pipeline")};
  const Wait checkpoint{.cause = "checkpoint",
                        .seconds = CheckpointSeconds(job),
                        .subject = "saving checkpoints",
                        .advice = absl::StrCat("raise ", CheckpointField(job),
                                               ", or put output_dir on a faster disk")};
  return std::max({network, straggler, data, offload, bubble, checkpoint},
                  [](const Wait& a, const Wait& b) { return a.seconds < b.seconds; });
}

}  // namespace

std::optional<v1::Bottleneck> FindBottleneck(const v1::JobRecord& record) {
  if (!record.has_step_phases() || record.step_seconds() <= 0) return std::nullopt;
  const Wait wait = LongestWait(record);
  const double seconds = record.step_seconds() + CheckpointSeconds(record.job());
  const double share = wait.seconds / seconds;
  const std::string finding =
      absl::StrCat(wait.subject, " takes ", Percent(share), " of a step; ", wait.advice);
  v1::Bottleneck bottleneck;
  if (share >= kBottleneckShare) {
    bottleneck.set_cause(wait.cause);
    bottleneck.set_share(share);
    if (wait.rank) bottleneck.set_rank(*wait.rank);
    bottleneck.set_verdict(finding);
    return bottleneck;
  }
  bottleneck.set_cause("compute");
  bottleneck.set_share(record.step_phases().compute() / seconds);
  bottleneck.set_verdict(absl::StrCat(
      "computing takes ", Percent(bottleneck.share()),
      share >= kNotableShare ? ", and " + finding : " of a step; " + ComputeAdvice(record.job())));
  return bottleneck;
}

}  // namespace octet::server
