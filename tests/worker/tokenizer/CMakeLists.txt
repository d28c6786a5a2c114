octet_test(tokenizer_test SOURCES tokenizer_test.cc DEPS octet_tokenizer)
