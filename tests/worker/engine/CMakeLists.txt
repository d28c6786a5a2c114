octet_test(engine_test
  SOURCES engine_test.cc job_test.cc micro_batch_test.cc planner_test.cc rig.cc
  DEPS octet_job)
