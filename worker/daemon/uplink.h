#pragma once

#include <stop_token>

#include "common/rpc/connection.h"
#include "common/status.h"

namespace octet::worker {

class Agent;

// Carries the agent's messages to the coordinator and its commands back, and dials again whenever
// the stream ends, until `stop` is requested. Fails only if the coordinator refuses the worker's
// token before it has ever taken it: later, giving up would end the ranks.
absl::Status KeepConnected(const rpc::Connection& connection, Agent& agent,
                           const std::stop_token& stop);

}  // namespace octet::worker
