#include "worker/daemon/outbox.h"

namespace octet::worker {

void Outbox::Add(v1::Report report) {
  report.set_sequence(++last_sequence_);
  if (report.has_log_line()) Track(lines_, kMaxLines);
  if (report.event().has_step()) Track(steps_, kMaxSteps);
  if (report.event().has_checkpoint()) Track(checkpoints_, kMaxSteps);
  if (report.event().has_progress()) Track(progress_, 1);
  if (report.event().has_result()) has_result_ = true;
  reports_[last_sequence_] = std::move(report);
}

v1::ReportBatch Outbox::Send() {
  constexpr size_t kBatchBytes = 64 << 10;
  v1::ReportBatch batch;
  size_t bytes = 0;
  for (const auto& [sequence, report] : reports_) {
    if (bytes > kBatchBytes) break;
    bytes += report.ByteSizeLong();
    *batch.add_reports() = report;
  }
  in_flight_ = true;
  return batch;
}

void Outbox::Acknowledge(int64_t sequence) {
  reports_.erase(reports_.begin(), reports_.upper_bound(sequence));
  in_flight_ = false;
}

void Outbox::Track(std::deque<int64_t>& kind, size_t limit) {
  kind.push_back(last_sequence_);
  if (kind.size() <= limit) return;
  reports_.erase(kind.front());
  kind.pop_front();
}

}  // namespace octet::worker
