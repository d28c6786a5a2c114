octet_test(data_test SOURCES prepare_test.cc step_plan_test.cc DEPS octet_data)
