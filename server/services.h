#pragma once

#include <memory>
#include <vector>

#include "common/rpc/listener.h"

namespace octet::server {

class Coordinator;

// JobService, NodeService and WorkerService. Each call is admitted by `listener` and answered by
// `coordinator`, which must both outlive them.
std::vector<std::unique_ptr<grpc::Service>> MakeServices(Coordinator& coordinator,
                                                         const rpc::Listener& listener);

}  // namespace octet::server
