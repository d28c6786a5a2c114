octet_library(octet_distributed
  SOURCES collect.cc gather_cache.cc mesh_groups.cc mesh_place.cc placement.cc process_group.cc
          resharder.cc sharded_gradients.cc sharded_weights.cc step_timing.cc strategy.cc traffic.cc
  DEPS octet_parallel octet_offload)
