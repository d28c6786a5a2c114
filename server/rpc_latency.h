#pragma once

#include <prometheus/histogram.h>
#include <prometheus/registry.h>

#include <memory>

namespace octet::server {

// How long the server takes to answer calls that are not streams. Any thread may call.
class RpcLatency {
 public:
  void Observe(const char* method, double seconds) {
    const prometheus::Histogram::BucketBoundaries bounds = {0.001, 0.005, 0.02, 0.05, 0.2, 1, 5};
    family_.Add({{"method", method}}, bounds).Observe(seconds);
  }

  const std::shared_ptr<prometheus::Registry>& registry() const { return registry_; }

 private:
  std::shared_ptr<prometheus::Registry> registry_ = std::make_shared<prometheus::Registry>();
  prometheus::Family<prometheus::Histogram>& family_ =
      prometheus::BuildHistogram()
          .Name("octet_server_rpc_seconds")
          .Help("Time to answer a call, by method.")
          .Register(*registry_);
};

}  // namespace octet::server
