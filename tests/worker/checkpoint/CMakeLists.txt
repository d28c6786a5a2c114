octet_test(checkpoint_test
  SOURCES claim_test.cc export_test.cc pretrained_test.cc safetensors_test.cc
          stored_checkpoint_test.cc
  DEPS octet_checkpoint octet_cpu)
