octet_library(octet_engine
  SOURCES engine.cc initial_weights.cc shares.cc tally.cc
  DEPS octet_checkpoint octet_data octet_memory octet_optimizer octet_sharding)
