octet_test(sharding_test
  SOURCES gang_job_test.cc sharded_engine_test.cc strategy_test.cc
  DEPS octet_job octet_test_rig)
