octet_test(tokenizer_test SOURCES export_test.cc tokenizer_test.cc DEPS octet_tokenizer)
