octet_library(octet_sharding
  SOURCES collect.cc gang.cc gather_cache.cc placement.cc resharder.cc sharded_gradients.cc
          sharded_weights.cc step_timing.cc strategy.cc traffic.cc
  DEPS octet_memory)
