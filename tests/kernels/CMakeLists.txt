octet_test(dtype_test SOURCES dtype_test.cc DEPS octet_dtype)
octet_test(glu_codes_test SOURCES glu_codes_test.cc DEPS octet_cpu)
octet_test(kernel_source_test SOURCES kernel_source_test.cc DEPS octet_base)
octet_test(cuda_ops_test
  SOURCES cuda_adapter_ops_test.cc cuda_attention_test.cc cuda_expert_ops_test.cc
          cuda_family_ops_test.cc cuda_glu_linear_test.cc cuda_hybrid_ops_test.cc cuda_ops_test.cc
          cuda_optimizer_test.cc cuda_parallel_ops_test.cc cuda_gemm_test.cc cuda_wire_test.cc
          twin.cc
  DEPS octet_cpu octet_cuda_plugin)
