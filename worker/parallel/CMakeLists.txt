octet_library(octet_parallel
  SOURCES chunks.cc context_parallel.cc expert_parallel.cc heads.cc model_part.cc rewriter.cc
          schedule.cc tensor_parallel.cc
  DEPS octet_objectives)
