octet_test(service_test SOURCES service_test.cc DEPS octet_test_cluster)

octet_test(monitoring_test
  SOURCES monitoring_test.cc
  DEPS octet_spec octet_test_cluster CURL::libcurl)
add_dependencies(monitoring_test octet-rank)
