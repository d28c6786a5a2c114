octet_library(octet_memory SOURCES device_activations.cc DEPS octet_model)
