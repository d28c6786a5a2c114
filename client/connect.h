#pragma once

#include "client/cluster.h"
#include "client/commands.h"
#include "client/console.h"

namespace octet::client {

// To the cluster that the command line names. It catches interrupts, so call it once.
absl::StatusOr<Cluster> Connect(const Arguments& arguments, Console& console);

}  // namespace octet::client
