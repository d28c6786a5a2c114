octet_library(octet_graph HOT
  SOURCES adapter_fusion.cc backward.cc buffers.cc collectives.cc cost.cc formats.cc fp8_scales.cc
          fusion.cc glu_fusion.cc glu_inputs.cc graph.cc listing.cc op_list.cc program.cc
          recompute.cc ring.cc slice.cc transfers.cc
  DEPS octet_base octet_kernels)
