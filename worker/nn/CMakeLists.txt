octet_library(octet_nn
  SOURCES attention.cc embedding.cc gated.cc linear.cc lora.cc mlp.cc moe.cc norm.cc value.cc
  DEPS octet_graph)
