octet_test(server_test
  SOURCES core_test.cc gang_test.cc metrics_test.cc recovery_test.cc simulation_test.cc
          store_test.cc
  DEPS octet_coordinator)
