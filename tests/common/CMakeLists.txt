octet_test(spec_test SOURCES spec_reader_test.cc spec_test.cc DEPS octet_spec)
