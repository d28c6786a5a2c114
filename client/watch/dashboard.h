#pragma once

#include <deque>
#include <string>
#include <vector>

#include "client/console.h"
#include "client/watch/curve.h"
#include "octet/v1/job_service.pb.h"

namespace octet::client {

// What `octet watch` shows on a terminal: progress, the loss curve, speed, where the time goes and
// the verdict.
class Dashboard {
 public:
  explicit Dashboard(const Style& style) : style_(style) {}

  void Take(const v1::WatchJobResponse& update);
  // Lines that fit. A small terminal gets no curve.
  std::vector<std::string> Draw(TerminalSize size) const;

 private:
  Style style_;
  v1::Job job_;
  Curve loss_;
  std::deque<v1::PhaseSeconds> recent_phases_;
};

}  // namespace octet::client
