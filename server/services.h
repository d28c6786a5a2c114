#pragma once

#include <memory>
#include <vector>

#include "common/rpc/listener.h"

namespace octet::server {

class Coordinator;
class RpcLatency;

// JobService, NodeService and WorkerService. Each call is admitted by `listener`, answered by
// `coordinator` and timed in `latency`, which must all outlive them.
std::vector<std::unique_ptr<grpc::Service>> MakeServices(Coordinator& coordinator,
                                                         const rpc::Listener& listener,
                                                         RpcLatency& latency);

}  // namespace octet::server
