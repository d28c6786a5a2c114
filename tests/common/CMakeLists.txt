octet_test(spec_test SOURCES spec_reader_test.cc spec_test.cc DEPS octet_spec)
octet_test(process_test SOURCES process_test.cc DEPS octet_printable octet_rpc octet_test_programs)
