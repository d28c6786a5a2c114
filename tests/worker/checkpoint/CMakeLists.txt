octet_test(checkpoint_test SOURCES safetensors_test.cc weights_test.cc DEPS octet_checkpoint)
