octet_library(octet_sharding SOURCES local_weights.cc DEPS octet_model)
