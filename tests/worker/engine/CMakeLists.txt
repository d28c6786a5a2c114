octet_test(engine_test
  SOURCES engine_test.cc job_test.cc memory_test.cc micro_batch_test.cc planner_test.cc rig.cc
  DEPS octet_job)

octet_test(resume_test
  SOURCES rank_process_test.cc resume_test.cc
  DEPS octet_job octet_test_programs)
add_dependencies(resume_test octet-rank)
