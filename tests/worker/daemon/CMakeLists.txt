octet_test(daemon_test SOURCES allowed_paths_test.cc outbox_test.cc DEPS octet_agent)
