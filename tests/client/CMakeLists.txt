octet_test(client_test SOURCES commands_test.cc invocation.cc terminal_test.cc DEPS octet_client)
add_dependencies(client_test octet)
