octet_test(sharding_test
  SOURCES ../engine/rig.cc gang_job_test.cc sharded_engine_test.cc strategy_test.cc
  DEPS octet_job)
