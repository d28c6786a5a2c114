octet_test(service_test SOURCES service_test.cc DEPS octet_test_cluster)
