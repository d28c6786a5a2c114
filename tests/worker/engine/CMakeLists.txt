octet_library(octet_test_rig
  SOURCES rig.cc
  DEPS octet_cpu octet_cuda_plugin octet_engine octet_spec octet_testing)
target_compile_options(octet_test_rig PRIVATE -O0)

octet_test(engine_test
  SOURCES adapter_test.cc engine_test.cc freeze_test.cc loss_scale_test.cc
          micro_batch_test.cc narrow_state_test.cc offload_test.cc
  DEPS octet_test_rig)
