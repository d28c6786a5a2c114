#pragma once

#include <cstdint>
#include <string>

#include "octet/v1/rank.pb.h"

// The results of a rank that has not failed.
namespace octet {

inline v1::RankResult Ended(const std::string& summary, bool stopped = false) {
  v1::RankResult result;
  result.set_summary(summary);
  result.set_stopped(stopped);
  return result;
}

inline v1::RankResult StoppedAfter(int64_t step) {
  return Ended("stopped after step " + std::to_string(step), /*stopped=*/true);
}

}  // namespace octet
