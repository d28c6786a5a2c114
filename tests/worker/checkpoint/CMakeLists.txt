octet_test(checkpoint_test
  SOURCES claim_test.cc safetensors_test.cc stored_checkpoint_test.cc weights_test.cc
  DEPS octet_checkpoint octet_cpu)
