octet_test(daemon_test SOURCES daemon_test.cc DEPS octet_agent)
