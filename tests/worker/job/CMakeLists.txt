octet_test(job_test SOURCES job_test.cc DEPS octet_job octet_test_rig)

octet_test(resume_test
  SOURCES rank_process_test.cc resume_test.cc
  DEPS octet_job octet_test_programs)
add_dependencies(resume_test octet-rank)
