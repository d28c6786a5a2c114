octet_test(hub_test SOURCES hub_test.cc mock_hub.cc DEPS octet_hub Threads::Threads)
