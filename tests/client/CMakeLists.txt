octet_test(client_test
  SOURCES bench_test.cc commands_test.cc import_test.cc invocation.cc plan_test.cc preview_test.cc run_test.cc terminal_test.cc
  DEPS octet_client)
add_dependencies(client_test octet octet-rank octet-server octet-worker)
