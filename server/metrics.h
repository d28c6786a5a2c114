#pragma once

#include <prometheus/metric_family.h>

#include <vector>

#include "server/state.h"

namespace octet::server {

// How long a job's series outlast it, so that a scrape sees its last values.
inline constexpr absl::Duration kMetricsLinger = absl::Minutes(5);

// Every series of /metrics, worked out from the state alone. A value that has not been measured
// has no series.
std::vector<prometheus::MetricFamily> CollectMetrics(const State& state, absl::Time now);

}  // namespace octet::server
