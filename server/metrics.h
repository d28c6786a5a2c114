#pragma once

#include <prometheus/metric_family.h>

#include <functional>
#include <vector>

#include "server/state.h"

namespace octet::server {

// How long a job's series outlast it, so that a scrape sees its last values.
inline constexpr absl::Duration kMetricsLinger = absl::Minutes(5);

// Calls its argument with the state, which does not change meanwhile.
using StateReader = std::function<void(const std::function<void(const State&)>&)>;

// Every series of /metrics, worked out from the state alone. A value that has not been measured
// has no series. It reads the state in many short spells, so that a scrape holds up no call.
std::vector<prometheus::MetricFamily> CollectMetrics(const StateReader& read, absl::Time now);

}  // namespace octet::server
