octet_library(octet_objectives SOURCES cross_entropy.cc fp8_head.cc dpo.cc DEPS octet_nn)
