octet_test(tensorboard_test SOURCES event_log_test.cc DEPS octet_tensorboard)
