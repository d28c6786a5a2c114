octet_library(octet_optimizer SOURCES adamw.cc schedule.cc DEPS octet_memory)
