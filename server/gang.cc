#include "server/gang.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace octet::server {
namespace {

std::string RankName(const v1::Job& job, int rank) {
  return absl::StrCat("rank ", rank, " on node ", job.placements(rank).node());
}

void Blame(v1::Failure& failure, const v1::Job& job, int rank) {
  failure.set_rank(rank);
  failure.set_node(job.placements(rank).node());
}

bool NamesRank(const v1::Failure& failure, const v1::Job& job) {
  return failure.has_rank() && failure.rank() >= 0 && failure.rank() < job.placements_size();
}

// The failure that `reporter` sent, as the job's.
v1::Failure Attribute(v1::Failure failure, const v1::Job& job, int reporter) {
  const int rank = NamesRank(failure, job) ? failure.rank() : reporter;
  const bool accuses = rank != reporter;
  failure.clear_rank();
  failure.clear_node();
  if (job.placements_size() == 1 || failure.code() == v1::ERROR_CODE_DIVERGED) return failure;
  absl::string_view message = failure.message();
  if (failure.code() == v1::ERROR_CODE_COLLECTIVE) {
    if (accuses) Blame(failure, job, rank);
    failure.set_message(absl::StrCat(RankName(job, reporter), " says: ", message));
    return failure;
  }
  Blame(failure, job, rank);
  if (failure.code() == v1::ERROR_CODE_INVALID_INPUT) {
    // Ranks of one node read the same files, but another node may lack them.
    if (job.placements(0).node() != job.placements().rbegin()->node()) {
      failure.set_message(absl::StrCat(message, " (on node ", failure.node(), ")"));
    }
  } else {
    const char* joint = absl::ConsumePrefix(&message, "the rank ") ? " " : ": ";
    failure.set_message(absl::StrCat(RankName(job, rank), joint, message));
  }
  return failure;
}

// Whether a rank has failed by itself, and not only in a collective.
bool HasOwnFailure(const v1::JobRecord& record) {
  return record.outcome().has_failure() &&
         record.outcome().failure().code() != v1::ERROR_CODE_COLLECTIVE;
}

// Ends the hearing after a broken collective.
void BlameTheSilent(v1::JobRecord& record, const State& state) {
  const v1::Job& job = record.job();
  v1::Failure& failure = *record.mutable_outcome()->mutable_failure();
  std::vector<int> silent;
  for (int rank = 0; rank < record.ranks_size(); ++rank) {
    if (!record.ranks(rank).ended()) silent.push_back(rank);
  }
  const auto cut_off = std::ranges::find_if(
      silent, [&](int rank) { return !state.nodes.at(job.placements(rank).node()).up(); });
  std::string finding = " has stopped answering; check that process and its machine; ";
  if (cut_off != silent.end()) {
    failure.set_code(v1::ERROR_CODE_WORKER_LOST);
    Blame(failure, job, *cut_off);
    finding = " is out of contact, as is its worker; check that machine; ";
  } else if (silent.empty()) {
    // Every rank was alive, so only the first one's word is left.
    finding = " did not take part in time; ";
  } else if (!failure.has_rank() || std::ranges::count(silent, failure.rank()) == 0) {
    Blame(failure, job, silent.front());
  }
  failure.set_message(
      failure.has_rank()
          ? absl::StrCat(RankName(job, failure.rank()), finding, failure.message())
          : absl::StrCat("a collective failed on every rank; check the network between them, or "
                         "raise resources.collective_timeout_seconds; ",
                         failure.message()));
}

}  // namespace

void EndRank(v1::JobRecord& record, int rank, const v1::RankResult& result, absl::Time now) {
  record.mutable_ranks(rank)->set_ended(true);
  // Neither a rank's own failure nor rank 0's good end is ever overruled.
  if (HasOwnFailure(record) || (record.has_outcome() && !record.outcome().has_failure())) return;
  if (!result.has_failure()) {
    // Rank 0 commits the model and the checkpoints, so its word is the job's.
    if (rank != 0) return;
    *record.mutable_outcome() = result;
  } else if (record.stopping() ||
             (record.has_outcome() && result.failure().code() == v1::ERROR_CODE_COLLECTIVE)) {
    return;
  } else {
    record.clear_outcome();
    *record.mutable_outcome()->mutable_failure() = Attribute(result.failure(), record.job(), rank);
  }
  if (!record.has_hearing_end_time()) {
    *record.mutable_hearing_end_time() = ToTimestamp(now + kHearing);
  }
}

bool DecideOutcome(v1::JobRecord& record, const State& state, absl::Time now) {
  if (record.cancelling() || HasOwnFailure(record)) return true;
  if (!record.has_outcome()) return false;
  if (!HaveAllEnded(record) && now < ToTime(record.hearing_end_time())) return false;
  if (record.outcome().has_failure() && record.ranks_size() > 1) BlameTheSilent(record, state);
  return true;
}

bool HaveAllEnded(const v1::JobRecord& record) {
  return std::ranges::all_of(record.ranks(), &v1::RankRecord::ended);
}

}  // namespace octet::server
