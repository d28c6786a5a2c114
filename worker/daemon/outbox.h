#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>

#include "octet/v1/worker_service.pb.h"

namespace octet::worker {

// The reports of one rank that the coordinator has not acknowledged. One batch is in flight at
// a time, so a busy coordinator gets fewer and larger ones. During a long outage the oldest log
// lines, steps and checkpoints give way, and of progress only the newest is kept; a plan or a
// result never goes.
class Outbox {
 public:
  static constexpr size_t kMaxLines = 10'000;
  static constexpr size_t kMaxSteps = 100'000;

  // Numbers the report.
  void Add(v1::Report report);

  bool CanSend() const { return !in_flight_ && !reports_.empty(); }
  // The oldest reports, as many as fit in one message. The caller fills in the id.
  v1::ReportBatch Send();
  void Acknowledge(int64_t sequence);
  // Takes the batch in flight for lost, as after a reconnect.
  void Rewind() { in_flight_ = false; }

  bool has_result() const { return has_result_; }
  // Whether the result has been acknowledged.
  bool done() const { return has_result_ && reports_.empty(); }

 private:
  // Notes the newest report in `kind`, and drops the oldest of that kind beyond `limit`.
  void Track(std::deque<int64_t>& kind, size_t limit);

  std::map<int64_t, v1::Report> reports_;
  // The sequence numbers of the newest reports of each kind, acknowledged or not.
  std::deque<int64_t> lines_;
  std::deque<int64_t> steps_;
  std::deque<int64_t> checkpoints_;
  std::deque<int64_t> progress_;
  int64_t last_sequence_ = 0;
  bool in_flight_ = false;
  bool has_result_ = false;
};

}  // namespace octet::worker
