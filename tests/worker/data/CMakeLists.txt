octet_test(data_test SOURCES prepare_test.cc step_plan_test.cc DEPS octet_data)
octet_test(data_files_test SOURCES files_test.cc DEPS octet_data octet_mock_hub)
target_compile_definitions(data_files_test PRIVATE OCTET_WITH_PARQUET=$<TARGET_EXISTS:octet_parquet>)
