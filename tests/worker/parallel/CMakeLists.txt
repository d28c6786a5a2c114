octet_test(parallel_test
  SOURCES model_part_test.cc parallel_engine_test.cc parallel_job_test.cc schedule_test.cc
  DEPS octet_test_jobs octet_test_rig)
